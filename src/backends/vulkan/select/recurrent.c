// Shader selection for recurrent layers.
#include "backends/vulkan/select/selector.h"

enum {
    THREADS = 256,
    // A long layer takes several dispatches, so that none runs into a driver's watchdog or its limit on
    // loops.
    MOST_ITERATIONS = 32768,
};

static ab_vulkan_recurrent describe(const ab_step *step) {
    const ab_recurrent_params *given = &step->primitive.recurrent;
    const ab_layout *x = &step->inputs[AB_RECURRENT_X].layout;
    ab_vulkan_recurrent params = {.units = (int)ab_layout_last_dim(&step->output.layout),
                                  .times = (int)x->dims[1],
                                  .time_pitch = (int)x->strides[1],
                                  .weights_pitch = (int)step->inputs[AB_RECURRENT_WEIGHTS].layout.strides[0],
                                  .reverse = given->reverse,
                                  .couples_gates = given->couples_gates,
                                  .fault_axis = step->fault.row_axis,
                                  .fault_tag = (int)step->fault.tag,
                                  .clip = given->clip};
    for (size_t i = 0; i < AB_COUNT_OF(params.activations); i++) {
        const ab_cell_activation *own = &given->activations[i];
        params.activations[i] = (ab_vulkan_cell_activation){(int)own->function, own->alpha, own->beta};
    }
    return params;
}

// A view of the output's place for this time step, in each row.
static ab_operand at_time(const ab_operand *output, int64_t time) {
    const ab_layout *whole = &output->layout;
    ab_operand view = *output;
    view.layout = (ab_layout){whole->dtype, 2, {whole->dims[0], whole->dims[2]}, {whole->strides[0], 1}};
    view.offset += (size_t)(time * whole->dims[2]) * sizeof(float);
    return view;
}

ab_status ab_vulkan_select_recurrent(ab_vulkan_selector *selector, const ab_step *given) {
    ab_step step = *given;
    AB_TRY(ab_gpu_vectorize(&selector->base, &step.inputs[AB_RECURRENT_WEIGHTS]));
    ab_vulkan_recurrent params = describe(&step);
    const ab_layout rows = ab_layout_some_axes(&step.output.layout, 0, 1);
    const ab_vulkan_variant variant = {AB_SHADER_RECURRENT, AB_FLOAT32, (int)step.primitive.recurrent.cell,
                                       .threads = THREADS};
    const int64_t each_step = 2 * ab_ceil_div(params.units, THREADS) * (params.units / 8 + 8);
    do {
        params.end_step = (int)ab_min(params.first_step + MOST_ITERATIONS / each_step, params.times);
        ab_vulkan_draft draft = ab_vulkan_draft_of(&step, variant, &rows);
        ab_vulkan_follow(&draft, AB_RECURRENT_X, step.inputs[AB_RECURRENT_X].layout.strides);
        ab_vulkan_follow(&draft, AB_RECURRENT_STATE, step.inputs[AB_RECURRENT_STATE].layout.strides);
        ab_vulkan_follow(&draft, AB_RECURRENT_CELLS, step.inputs[AB_RECURRENT_CELLS].layout.strides);
        draft.groups = draft.count;
        draft.iterations = MOST_ITERATIONS;
        if (ab_operand_present(&step.inputs[AB_RECURRENT_LENGTHS]))
            draft.fault_bytes = sizeof(uint32_t) * (size_t)(step.fault.row_axis < 0 ? 1 : draft.count);
        AB_TRY(AB_VULKAN_ADD(selector, &draft, &params));
        step.inputs[AB_RECURRENT_STATE] = at_time(&step.output, params.times);
        step.inputs[AB_RECURRENT_CELLS] = at_time(&step.output, params.times + 1);
        params.first_step = params.end_step;
    } while (params.first_step < params.times);
    return AB_OK;
}
