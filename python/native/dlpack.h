// The structs that DLPack 1.x passes in its capsules. Only their layout is shared with other libraries.
#ifndef ABREAST_PYTHON_DLPACK_H
#define ABREAST_PYTHON_DLPACK_H

#include <stdint.h>

enum { DL_MAJOR = 1, DL_MINOR = 0 };
enum { DL_IS_COPIED = 1 << 1 };

typedef struct dl_tensor {
    void *data;
    int32_t device_type, device_id;
    int32_t rank;
    uint8_t type_code, bits;
    uint16_t lanes;
    int64_t *shape;
    int64_t *strides; // in elements; NULL for dense
    uint64_t byte_offset;
} dl_tensor;

// In both forms the deleter may be NULL, and frees the struct itself.
typedef struct dl_legacy {
    dl_tensor tensor;
    void *context;
    void (*deleter)(struct dl_legacy *self);
} dl_legacy;

// Another major version may change everything after the deleter.
typedef struct dl_versioned {
    uint32_t major, minor;
    void *context;
    void (*deleter)(struct dl_versioned *self);
    uint64_t flags;
    dl_tensor tensor;
} dl_versioned;

// A capsule's name says which form it holds, and whether a consumer has taken over the call of its deleter.
#define DL_LEGACY "dltensor"
#define DL_VERSIONED "dltensor_versioned"
#define DL_USED(name) "used_" name

#endif
