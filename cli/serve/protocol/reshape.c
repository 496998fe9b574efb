#include "serve/protocol/reshape.h"

serve_shape ab_serve_shape(int rank, const int64_t *sizes) {
    serve_shape shape = {.rank = rank};
    for (int axis = 0; axis < rank; axis++)
        shape.sizes[axis] = sizes[axis];
    return shape;
}

// Multiplies the fixed sizes, and counts the others. False if the product overflows.
static bool measure(const serve_shape *shape, int64_t *product, int *dynamic) {
    *product = 1;
    *dynamic = 0;
    for (int axis = 0; axis < shape->rank; axis++) {
        *dynamic += shape->sizes[axis] < 0;
        if (shape->sizes[axis] >= 0 && __builtin_mul_overflow(*product, shape->sizes[axis], product))
            return false;
    }
    return true;
}

bool ab_serve_reshape_is_valid(const serve_reshape *reshape) {
    int64_t products[2];
    int dynamic[2];
    return measure(&reshape->outer, &products[0], &dynamic[0]) &&
           measure(&reshape->inner, &products[1], &dynamic[1]) && products[0] == products[1] &&
           dynamic[0] == dynamic[1];
}

bool ab_serve_translate_shape(const serve_shape *from, const serve_shape *to, serve_shape *shape) {
    if (shape->rank != from->rank)
        return false;
    serve_shape result = *to;
    for (int axis = 0, next = 0; axis < from->rank; axis++) {
        if (from->sizes[axis] >= 0) {
            if (shape->sizes[axis] != from->sizes[axis])
                return false;
            continue;
        }
        while (to->sizes[next] >= 0)
            next++;
        result.sizes[next++] = shape->sizes[axis];
    }
    *shape = result;
    return true;
}
