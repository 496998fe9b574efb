// What the slots hold, kept on the host, and the operands that lie in them.
#ifndef AB_CONFORMANCE_IMAGE_H
#define AB_CONFORMANCE_IMAGE_H

#include "primitives/step.h"

enum {
    SLOT_OUTPUT = AB_SLOT_FIRST_IO + AB_MAX_INPUTS, // each input has a slot before it
    SLOT_COUNT,
    POISON = 0xff, // NaN in every float type
};

// All zero is empty. A slot ends with the last byte of its last operand.
typedef struct image {
    uint8_t *bytes[SLOT_COUNT];
    size_t sizes[SLOT_COUNT];
} image;

// Appends poison to a slot, and returns where `size` bytes of it begin, `skew` bytes past an aligned place.
size_t image_reserve(image *memory, int slot, size_t size, size_t skew);
// Room for a tensor, still poisoned, whose lowest element is `skew` elements past an aligned place.
ab_operand image_add(image *memory, int slot, ab_layout layout, int skew);
image image_clone(const image *memory);
void image_free(image *memory);

// Element number `index` in row-major order.
uint8_t *element_at(const image *memory, const ab_operand *operand, int64_t index);
uint64_t element_bits(ab_dtype dtype, const void *element);
// All the elements, in row-major order. The caller frees them.
double *load_reals(const image *memory, const ab_operand *operand);

// Evenly spread values. Other types than floats get whole numbers, from the range rounded outwards.
void fill_between(image *memory, const ab_operand *operand, double low, double high);
// Every bit pattern that the type has.
void fill_bits(image *memory, const ab_operand *operand);

// A layout's rows run along its last axis. A scalar has one, of length 1.
int64_t row_length(const ab_layout *layout);
int64_t row_count(const ab_layout *layout);
void position_of(const ab_layout *layout, int64_t index, int64_t *position);

typedef enum style {
    DENSE,
    TRANSPOSED,     // dense, with the last two axes swapped
    PADDED_ROWS,    // gaps between dense rows
    SCATTERED_ROWS, // dense rows; the other axes in any order, with gaps, and some reversed
    SCATTERED,      // the same for every axis
    REPEATED,       // scattered, with some strides of 0
    STYLE_COUNT
} style;

ab_layout restyle(ab_layout layout, style how);
// No gaps, with the axes nested in this order, outermost first.
ab_layout reorder(ab_layout layout, const int *order);
ab_layout random_shape(ab_dtype dtype, int rank, int64_t most_elements);

#define SHAPE(dtype, ...)                                                                                    \
    ab_layout_dense((dtype), sizeof((int64_t[]){__VA_ARGS__}) / sizeof(int64_t), (int64_t[]){__VA_ARGS__})

#endif
