// One step at once, with no device: how constants are folded.
#include "backends/cpu/processor.h"
#include "backends/cpu/program.h"
#include "base/alloc.h"

enum { OUTPUT_SLOT = AB_SLOT_FIRST_IO + AB_MAX_INPUTS, SLOT_COUNT };

// The caller numbers its slots as it likes, so each operand moves to a slot of its own, clear of the scratch.
typedef struct evaluation {
    ab_step step;
    ab_place slots[SLOT_COUNT];
} evaluation;

static void move_operand(evaluation *work, ab_operand *operand, int slot, void *const *slots) {
    if (ab_operand_present(operand))
        work->slots[slot].host = slots[operand->slot];
    operand->slot = slot;
}

static ab_status run_stages(const ab_program *program, ab_place *slots) {
    char *memory = ab_alloc_aligned(AB_WORKSPACE_BYTES + program->scratch_bytes);
    if (!memory)
        return AB_FAIL_NO_MEMORY();
    slots[AB_SLOT_SCRATCH].host = memory + AB_WORKSPACE_BYTES;
    for (size_t i = 0; i < program->stage_count; i++) {
        ab_bound_stage bound = ab_stage_bind(&program->stages[i], slots, SLOT_COUNT);
        for (; bound.call.iteration < bound.stage->iterations; bound.call.iteration++)
            for (int64_t task = 0; task < bound.stage->task_count; task++)
                ab_stage_run_task(&bound, task, memory);
    }
    ab_free(memory);
    return AB_OK;
}

static ab_status run_step(const ab_step *step, ab_place *slots) {
    ab_cpu_target target = {.cores = 1, .cache_bytes = AB_USUAL_CACHE_BYTES};
    AB_TRY(ab_processor_isa(&target.isa));
    target.simd = ab_isa_simd(target.isa);
    ab_program program;
    AB_TRY(ab_cpu_program_init(&target, step, 1, &program));
    ab_status status = run_stages(&program, slots);
    ab_cpu_program_deinit(&program);
    return status;
}

static ab_status convert(const ab_operand *from, const ab_operand *to, ab_place *slots) {
    ab_step step = {.primitive.kind = AB_ELEMENTWISE, .inputs = {*from}, .output = *to};
    step.primitive.expression = (ab_expression){2,
                                                {{.opcode = AB_OP_INPUT, .dtype = from->layout.dtype},
                                                 {.opcode = AB_OP_CAST, .dtype = to->layout.dtype}}};
    return run_step(&step, slots);
}

// Turns a half operand into a dense float32 one, in new memory which the caller frees.
static ab_status widen(evaluation *work, ab_operand *operand, bool is_input, void **memory) {
    ab_operand wide = {.layout = ab_layout_dense(AB_FLOAT32, operand->layout.rank, operand->layout.dims),
                       .slot = AB_SLOT_ARENA};
    *memory = work->slots[AB_SLOT_ARENA].host = ab_alloc(ab_layout_elements(&wide.layout), sizeof(float));
    if (!*memory)
        return AB_FAIL_NO_MEMORY();
    if (is_input) {
        AB_TRY(convert(operand, &wide, work->slots));
        wide.slot = operand->slot;
        work->slots[wide.slot].host = *memory;
    }
    *operand = wide;
    return AB_OK;
}

static ab_status run_widened(evaluation *work) {
    void *memory[AB_MAX_INPUTS + 1] = {0};
    ab_operand output = work->step.output;
    ab_status status = AB_OK;
    for (int i = 0; i < AB_MAX_INPUTS && status == AB_OK; i++)
        if (ab_dtype_is_half(work->step.inputs[i].layout.dtype))
            status = widen(work, &work->step.inputs[i], true, &memory[i]);
    if (status == AB_OK)
        status = widen(work, &work->step.output, false, &memory[AB_MAX_INPUTS]);
    if (status == AB_OK)
        status = run_step(&work->step, work->slots);
    if (status == AB_OK)
        status = convert(&work->step.output, &output, work->slots);
    for (size_t i = 0; i < AB_COUNT_OF(memory); i++)
        ab_free(memory[i]);
    return status;
}

ab_status ab_cpu_evaluate(const ab_step *step, void *const *slots) {
    evaluation work = {.step = *step};
    for (int i = 0; i < AB_MAX_INPUTS; i++)
        move_operand(&work, &work.step.inputs[i], AB_SLOT_FIRST_IO + i, slots);
    move_operand(&work, &work.step.output, OUTPUT_SLOT, slots);
    if (ab_primitive_can_fault(step->primitive.kind))
        work.slots[AB_SLOT_FAULTS].host = slots[AB_SLOT_FAULTS];
    ab_dtype dtype = step->output.layout.dtype;
    if (ab_dtype_is_half(dtype) && !ab_cpu_supports(&step->primitive, dtype, NULL))
        return run_widened(&work);
    return run_step(&work.step, work.slots);
}
