// Small questions about symbolic shapes.
#ifndef AB_GRAPH_IR_SHAPE_H
#define AB_GRAPH_IR_SHAPE_H

#include "graph/ir/graph.h"

static inline ab_sym ab_shape_last_dim(const ab_shape *shape) {
    return shape->rank ? shape->dims[shape->rank - 1] : AB_SYM_ONE;
}

static inline ab_sym ab_last_dim(const ab_value *value) {
    return ab_shape_last_dim(&value->shape);
}

typedef struct ab_size_equation {
    ab_sym size, wanted;
} ab_size_equation;

// Whether all the equations hold for these values of the symbols.
bool ab_equations_hold(const ab_syms *syms, const ab_size_equation *equations, size_t count,
                       const int64_t *symbols);

// No batch has this many rows. jax2tf and tf2onnx write it as the end of a slice that takes all there is.
enum { AB_MANY_ROWS = 1000000000 };

// Whether the size is dynamic, and is that of some input's first axis.
bool ab_is_first_axis_of_an_input(const ab_graph *graph, ab_sym size);
// An axis that the file calls dynamic may be tied to one size, such as a layer's width. This finds that size
// among the shape guards.
bool ab_is_pinned(const ab_graph *graph, ab_sym dim, int64_t *size);
// Whether two shapes are provably equal for all values of the symbols.
bool ab_shape_equal(const ab_shape *a, const ab_shape *b);
// The product of the dims from `first` up to, but not including, `end`.
ab_sym ab_shape_product(ab_syms *syms, const ab_shape *shape, int first, int end);
ab_shape ab_shape_from_dims(ab_syms *syms, int rank, const int64_t *dims);
// Gives the value's dense layout. It returns false unless the shape is static, with every dim a constant.
bool ab_value_static_layout(const ab_syms *syms, const ab_value *value, ab_layout *layout);
void ab_shape_print(const ab_syms *syms, const ab_shape *shape, ab_text *text);

#endif
