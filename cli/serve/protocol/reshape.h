// Triton's `reshape`, by which clients see a port in another shape than the model's own.
#ifndef ABREAST_SERVE_RESHAPE_H
#define ABREAST_SERVE_RESHAPE_H

#include <abreast/abreast.h>

typedef struct serve_shape {
    int rank;
    int64_t sizes[AB_MAX_RANK];
} serve_shape;

// Both have -1 for each dynamic size. They have equally many of those, which correspond in their order.
typedef struct serve_reshape {
    serve_shape outer, inner; // the clients', and the model's
} serve_reshape;

serve_shape ab_serve_shape(int rank, const int64_t *sizes);

// Whether every shape of the one form has as many elements as its counterpart in the other.
bool ab_serve_reshape_is_valid(const serve_reshape *reshape);

// Takes `shape` from one side of a valid reshape to the other. False if it does not have the form `from`.
bool ab_serve_translate_shape(const serve_shape *from, const serve_shape *to, serve_shape *shape);

#endif
