#include "graph/ir/shape.h"

#include <string.h>

bool ab_equations_hold(const ab_syms *syms, const ab_size_equation *equations, size_t count,
                       const int64_t *symbols) {
    int64_t size, wanted;
    for (size_t i = 0; i < count; i++)
        if (!ab_sym_evaluate(syms, equations[i].size, symbols, &size) ||
            !ab_sym_evaluate(syms, equations[i].wanted, symbols, &wanted) || size != wanted)
            return false;
    return true;
}

bool ab_is_pinned(const ab_graph *graph, ab_sym dim, int64_t *size) {
    for (size_t i = 0; i < graph->shape_guards.count; i++) {
        const ab_shape_guard *guard = &graph->shape_guards.items[i];
        if (guard->unless != AB_SYM_ZERO)
            continue;
        if ((guard->a == dim && ab_sym_as_constant(graph->syms, guard->b, size)) ||
            (guard->b == dim && ab_sym_as_constant(graph->syms, guard->a, size)))
            return true;
    }
    return false;
}

bool ab_shape_equal(const ab_shape *a, const ab_shape *b) {
    return a->rank == b->rank && memcmp(a->dims, b->dims, (size_t)a->rank * sizeof(ab_sym)) == 0;
}

ab_sym ab_shape_product(ab_syms *syms, const ab_shape *shape, int first, int end) {
    ab_sym product = AB_SYM_ONE;
    for (int axis = first; axis < end; axis++)
        product = ab_sym_mul(syms, product, shape->dims[axis]);
    return product;
}

ab_shape ab_shape_from_dims(ab_syms *syms, int rank, const int64_t *dims) {
    ab_shape shape = {.rank = rank};
    for (int axis = 0; axis < rank; axis++)
        shape.dims[axis] = ab_sym_constant(syms, dims[axis]);
    return shape;
}

bool ab_value_static_layout(const ab_syms *syms, const ab_value *value, ab_layout *layout) {
    int64_t dims[AB_MAX_RANK] = {0};
    for (int axis = 0; axis < value->shape.rank; axis++)
        if (!ab_sym_as_constant(syms, value->shape.dims[axis], &dims[axis]))
            return false;
    *layout = ab_layout_dense(value->dtype, value->shape.rank, dims);
    return true;
}

void ab_shape_print(const ab_syms *syms, const ab_shape *shape, ab_text *text) {
    ab_text_append(text, "[");
    for (int axis = 0; axis < shape->rank; axis++) {
        ab_text_append(text, "%s", axis > 0 ? ", " : "");
        ab_sym_print(syms, shape->dims[axis], text);
    }
    ab_text_append(text, "]");
}

bool ab_is_first_axis_of_an_input(const ab_graph *graph, ab_sym size) {
    size_t symbol;
    for (size_t i = 0; i < graph->inputs.count && ab_sym_as_symbol(graph->syms, size, &symbol); i++) {
        const ab_shape *shape = &graph->inputs.items[i].value->shape;
        if (shape->rank > 0 && shape->dims[0] == size)
            return true;
    }
    return false;
}
