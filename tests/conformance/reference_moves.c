// The primitives that move elements, and must keep every bit.
#include "reference.h"

wanted reference_copy(const problem *given, int64_t index) {
    const ab_operand *x = &given->step->inputs[0];
    return (wanted){.integer = (int64_t)element_bits(x->layout.dtype, element_at(given->memory, x, index))};
}

wanted reference_gather(const problem *given, int64_t index) {
    const ab_step *step = given->step;
    const ab_layout *data = &step->inputs[AB_GATHER_DATA].layout;
    int64_t at[AB_MAX_RANK], source = 0;
    position_of(&step->output.layout, index, at);
    for (int axis = 0; axis < data->rank; axis++) {
        struct ab_gather_axis from = step->primitive.gather.axes[axis];
        int64_t size = data->dims[axis], position = 0;
        if (from.indexed) {
            const ab_operand *indices = &step->inputs[from.source];
            position =
                ab_element_load_integer(indices->layout.dtype, element_at(given->memory, indices, index));
        } else {
            position = at[from.source];
        }
        if (position < -size || position >= size)
            return (wanted){.faulted = true};
        source = source * size + (position < 0 ? position + size : position);
    }
    return reference_copy(given, source);
}
