#include "image.h"

#include <math.h>

#include "base/checked.h"
#include "random.h"
#include "suite.h"

size_t image_reserve(image *memory, int slot, size_t size, size_t skew) {
    size_t used = memory->sizes[slot];
    size_t start = ab_align(used, AB_SLOT_ALIGNMENT) + AB_SLOT_ALIGNMENT + skew;
    uint8_t *bytes = realloc(memory->bytes[slot], start + size);
    require(bytes, "out of memory");
    memset(bytes + used, POISON, start + size - used);
    memory->bytes[slot] = bytes;
    memory->sizes[slot] = start + size;
    return start;
}

ab_operand image_add(image *memory, int slot, ab_layout layout, int skew) {
    size_t before = 0, span = 0, size = ab_dtype_size(layout.dtype);
    if (ab_layout_elements(&layout) > 0) {
        span = 1;
        for (int axis = 0; axis < layout.rank; axis++) {
            size_t reach = (layout.dims[axis] - 1) * llabs(layout.strides[axis]);
            span += reach;
            before += layout.strides[axis] < 0 ? reach : 0;
        }
    }
    size_t start = image_reserve(memory, slot, span * size, skew * size);
    return (ab_operand){.layout = layout, .slot = slot, .offset = start + before * size};
}

image image_clone(const image *memory) {
    image clone = *memory;
    for (int slot = 0; slot < SLOT_COUNT; slot++) {
        size_t size = memory->sizes[slot];
        clone.bytes[slot] = size ? memcpy(allocate(size, 1), memory->bytes[slot], size) : NULL;
    }
    return clone;
}

void image_free(image *memory) {
    for (int slot = 0; slot < SLOT_COUNT; slot++)
        free(memory->bytes[slot]);
    *memory = (image){0};
}

int64_t row_length(const ab_layout *layout) {
    return layout->rank ? layout->dims[layout->rank - 1] : 1;
}

int64_t row_count(const ab_layout *layout) {
    return row_length(layout) ? ab_layout_elements(layout) / row_length(layout) : 0;
}

void position_of(const ab_layout *layout, int64_t index, int64_t *position) {
    for (int axis = layout->rank - 1; axis >= 0; axis--) {
        position[axis] = index % layout->dims[axis];
        index /= layout->dims[axis];
    }
}

uint8_t *element_at(const image *memory, const ab_operand *operand, int64_t index) {
    const ab_layout *layout = &operand->layout;
    int64_t offset = 0;
    for (int axis = layout->rank - 1; axis >= 0; axis--) {
        offset += index % layout->dims[axis] * layout->strides[axis];
        index /= layout->dims[axis];
    }
    return memory->bytes[operand->slot] + operand->offset + offset * (int64_t)ab_dtype_size(layout->dtype);
}

uint64_t element_bits(ab_dtype dtype, const void *element) {
    uint64_t bits = 0;
    memcpy(&bits, element, ab_dtype_size(dtype));
    return bits;
}

// Visits an operand's elements in order, much faster than `element_at` would.
typedef struct walk {
    const image *memory;
    const ab_operand *operand;
    int64_t index, count, left_in_row, step;
    uint8_t *element;
} walk;

static walk walk_over(const image *memory, const ab_operand *operand) {
    const ab_layout *layout = &operand->layout;
    int64_t stride = layout->rank ? layout->strides[layout->rank - 1] : 0;
    return (walk){.memory = memory,
                  .operand = operand,
                  .index = -1,
                  .count = ab_layout_elements(layout),
                  .step = stride * (int64_t)ab_dtype_size(layout->dtype)};
}

static inline bool walk_on(walk *at) {
    if (++at->index == at->count)
        return false;
    if (at->left_in_row == 0) {
        at->element = element_at(at->memory, at->operand, at->index);
        at->left_in_row = row_length(&at->operand->layout);
    } else {
        at->element += at->step;
    }
    at->left_in_row--;
    return true;
}

double *load_reals(const image *memory, const ab_operand *operand) {
    walk at = walk_over(memory, operand);
    double *reals = allocate(at.count, sizeof *reals);
    ab_dtype dtype = operand->layout.dtype;
    while (walk_on(&at)) // most of the suite's elements are float32, which is worth a short cut
        reals[at.index] = dtype == AB_FLOAT32 ? *(float *)at.element : ab_element_load(dtype, at.element);
    return reals;
}

void fill_between(image *memory, const ab_operand *operand, double low, double high) {
    ab_dtype dtype = operand->layout.dtype;
    bool whole = !ab_dtype_is_float(dtype);
    for (walk at = walk_over(memory, operand); walk_on(&at);) {
        double value = whole ? (double)random_between(floor(low), ceil(high)) : random_real(low, high);
        if (dtype == AB_FLOAT32)
            *(float *)at.element = (float)value;
        else
            ab_element_store(dtype, value, at.element);
    }
}

void fill_bits(image *memory, const ab_operand *operand) {
    ab_dtype dtype = operand->layout.dtype;
    for (walk at = walk_over(memory, operand); walk_on(&at);) {
        uint64_t bits = dtype == AB_BOOL ? one_in(2) : random_bits();
        memcpy(at.element, &bits, ab_dtype_size(dtype));
    }
}

ab_layout reorder(ab_layout layout, const int *order) {
    int64_t stride = 1;
    for (int i = layout.rank - 1; i >= 0; i--) {
        layout.strides[order[i]] = stride;
        stride *= layout.dims[order[i]];
    }
    return layout;
}

static void number_axes(int *order) {
    for (int axis = 0; axis < AB_MAX_RANK; axis++)
        order[axis] = axis;
}

static void swap(int *order, int64_t i, int64_t j) {
    int kept = order[i];
    order[i] = order[j];
    order[j] = kept;
}

// The first `free_axes` axes may be moved and reversed.
static ab_layout scatter(ab_layout layout, int free_axes) {
    int order[AB_MAX_RANK];
    number_axes(order);
    for (int i = 1; i < free_axes; i++)
        swap(order, i, random_between(0, i));
    int64_t stride = 1;
    for (int i = layout.rank - 1; i >= 0; i--) {
        int axis = order[i];
        if (axis < free_axes && one_in(3))
            stride += one_in(2) && stride > 8 ? 8 : 1;
        layout.strides[axis] = axis < free_axes && one_in(4) ? -stride : stride;
        stride *= layout.dims[axis];
    }
    return layout;
}

// Half of the time the rows keep the alignment that wide loads need.
static ab_layout pad_rows(ab_layout layout) {
    int64_t length = row_length(&layout);
    int64_t stride = one_in(2) ? ab_round_up(length + 1, 8) : length + random_between(1, 3);
    for (int axis = layout.rank - 2; axis >= 0; axis--) {
        layout.strides[axis] = stride;
        stride *= layout.dims[axis];
    }
    return layout;
}

ab_layout restyle(ab_layout layout, style how) {
    int order[AB_MAX_RANK];
    number_axes(order);
    if (how == TRANSPOSED && layout.rank >= 2)
        swap(order, layout.rank - 2, layout.rank - 1);
    layout = reorder(layout, order);
    if (how == PADDED_ROWS)
        return pad_rows(layout);
    if (how >= SCATTERED_ROWS)
        layout = scatter(layout, layout.rank - (how == SCATTERED_ROWS));
    for (int axis = 0; how == REPEATED && axis < layout.rank; axis++)
        layout.strides[axis] *= one_in(2);
    return layout;
}

ab_layout random_shape(ab_dtype dtype, int rank, int64_t most_elements) {
    static const int64_t sizes[] = {1, 2, 2, 3, 3, 4, 5, 7, 8, 9, 16, 17, 31, 32, 33, 64, 65, 128, 257};
    int64_t dims[AB_MAX_RANK] = {0};
    for (int axis = rank - 1; axis >= 0; axis--) {
        int64_t room = ab_max(1, most_elements >> axis); // leaves some for the axes before
        dims[axis] = ANY_OF(sizes);
        if (dims[axis] > room)
            dims[axis] = random_between(1, room);
        most_elements /= dims[axis];
    }
    return ab_layout_dense(dtype, rank, dims);
}
