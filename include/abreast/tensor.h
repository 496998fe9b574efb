// Tensors: dense, row-major arrays. The rules shared by all declarations are in abreast.h.
//
// A tensor's type and shape never change. Its elements are ordinary shared data: any number of threads and
// requests may read them at once, but nobody else may touch them while one writes.
#ifndef ABREAST_TENSOR_H
#define ABREAST_TENSOR_H

#include <abreast/device.h>

#define AB_MAX_RANK 8

// The numbers are ONNX's.
typedef enum ab_dtype {
    AB_DTYPE_NONE = 0,
    AB_FLOAT32 = 1,
    AB_UINT8 = 2,
    AB_INT8 = 3,
    AB_UINT16 = 4,
    AB_INT16 = 5,
    AB_INT32 = 6,
    AB_INT64 = 7,
    AB_BOOL = 9, // one byte
    AB_FLOAT16 = 10,
    AB_FLOAT64 = 11,
    AB_UINT32 = 12,
    AB_UINT64 = 13,
    AB_BFLOAT16 = 16,
    AB_FLOAT8 = 17, // E4M3. A model may compute in it, but no tensor has it, and its size is 0.
} ab_dtype;

// Bytes in one element, and a static name such as "float32"; 0 and "unknown" for anything else. Any thread.
AB_API size_t ab_dtype_size(ab_dtype dtype);
AB_API const char *ab_dtype_name(ab_dtype dtype);

typedef enum ab_memory {
    AB_MEMORY_HOST = 0,   // ordinary memory
    AB_MEMORY_PINNED = 1, // host memory that the device reaches directly, which saves a copy
    AB_MEMORY_DEVICE = 2, // the device's own
} ab_memory;

typedef struct ab_tensor ab_tensor;

// Makes a tensor in ordinary memory, with undefined elements. Any thread; the caller owns `*tensor`.
AB_API ab_status ab_tensor_create(ab_dtype dtype, int rank, const int64_t *shape, ab_tensor **tensor);

// The same, in memory that belongs to `device`. A group takes pinned memory from its first member that works,
// and refuses AB_MEMORY_DEVICE.
AB_API ab_status ab_tensor_create_on(ab_device *device, ab_memory memory, ab_dtype dtype, int rank,
                                     const int64_t *shape, ab_tensor **tensor);

// Makes a tensor over the caller's ordinary memory, without a copy. `data` must be aligned for `dtype`, stays
// the caller's, and must outlive every request that is given the tensor. Any thread; the caller owns
// `*tensor`.
AB_API ab_status ab_tensor_wrap(ab_dtype dtype, int rank, const int64_t *shape, void *data,
                                ab_tensor **tensor);

// The same over memory of `device` that someone else allocated, which must outlive all the work that is given
// the tensor. To run a model on a GPU's stream, `data` must be aligned to 256 bytes.
AB_API ab_status ab_tensor_wrap_on(ab_device *device, ab_dtype dtype, int rank, const int64_t *shape,
                                   void *data, ab_tensor **tensor);

// Makes a tensor over the elements of `base` from byte `offset` on, in the same kind of memory. It must lie
// within `base`, and be aligned for `dtype`. To run a model on a GPU's stream, `offset` must be a multiple of
// 256. It retains `base`. Any thread; the caller owns `*tensor`.
AB_API ab_status ab_tensor_view(ab_tensor *base, size_t offset, ab_dtype dtype, int rank,
                                const int64_t *shape, ab_tensor **tensor);

// Any thread; the caller must hold a reference.
AB_API void ab_tensor_retain(ab_tensor *tensor);
AB_API void ab_tensor_release(ab_tensor *tensor);

// Any thread. The pointers are valid as long as the tensor is.
AB_API ab_dtype ab_tensor_dtype(const ab_tensor *tensor);
AB_API int ab_tensor_rank(const ab_tensor *tensor);
AB_API const int64_t *ab_tensor_shape(const ab_tensor *tensor);
AB_API size_t ab_tensor_bytes(const ab_tensor *tensor);
AB_API ab_memory ab_tensor_memory(const ab_tensor *tensor);
AB_API ab_device *ab_tensor_device(const ab_tensor *tensor); // never a group; NULL for ordinary memory
AB_API void *ab_tensor_data(const ab_tensor *tensor);        // for AB_MEMORY_DEVICE, an address on the device

// Copies between tensors of one type and shape, in any kinds of memory, and returns when the copy has landed.
// Any thread; both are borrowed. After a failure the elements of `to` are undefined.
AB_API ab_status ab_tensor_copy(const ab_tensor *from, ab_tensor *to);

#endif
