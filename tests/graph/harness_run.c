#include <math.h>
#include <stdio.h>

#include "device/backend.h"
#include "graph/emit/layouts.h"
#include "harness.h"

static bool does_arithmetic(ab_primitive_kind kind) {
    return kind != AB_COPY && kind != AB_GATHER && kind != AB_ELEMENTWISE;
}

static bool supports_float32(const ab_primitive *primitive, ab_dtype dtype, const int64_t *widths) {
    (void)widths;
    return !does_arithmetic(primitive->kind) || dtype == AB_FLOAT32 || !ab_dtype_is_float(dtype);
}

static bool supports_half(const ab_primitive *primitive, ab_dtype dtype, const int64_t *widths) {
    return ab_dtype_is_half(dtype) || supports_float32(primitive, dtype, widths);
}

const ab_compile_target float32_target = {"float32", supports_float32, .dtype = AB_DTYPE_NONE};
const ab_compile_target half_target = {"half", supports_half, .dtype = AB_DTYPE_NONE};

static size_t pack_nothing(void *context, const ab_primitive *primitive, int position,
                           const ab_layout *layout) {
    (void)context, (void)primitive, (void)position, (void)layout;
    return 0;
}

const ab_packer plain_packer = {.size = pack_nothing};

enum { FIRST_WIDE_SLOT = AB_SLOT_FIRST_IO + 2 * MAX_PORTS, SLOT_COUNT = FIRST_WIDE_SLOT + AB_MAX_INPUTS + 1 };

// Poisoned, and of exactly this size, so that a stray read shows.
static void *allocate(size_t bytes) {
    void *memory = malloc(bytes ? bytes : 1);
    require(memory, "out of memory");
    return memset(memory, 0xff, bytes);
}

static size_t bytes_of(const ab_layout *layout) {
    return (size_t)ab_layout_elements(layout) * ab_dtype_size(layout->dtype);
}

static ab_status convert(const ab_operand *from, const ab_operand *to, void **slots) {
    ab_step step = {.primitive.kind = AB_ELEMENTWISE, .inputs = {*from}, .output = *to};
    step.primitive.expression = (ab_expression){2,
                                                {{.opcode = AB_OP_INPUT, .dtype = from->layout.dtype},
                                                 {.opcode = AB_OP_CAST, .dtype = to->layout.dtype}}};
    return ab_cpu_evaluate(&step, slots);
}

static ab_operand wide_room(const ab_layout *like, int32_t slot, void **slots) {
    ab_operand wide = {.layout = ab_layout_dense(AB_FLOAT32, like->rank, like->dims), .slot = slot};
    free(slots[slot]);
    slots[slot] = allocate(bytes_of(&wide.layout));
    return wide;
}

static ab_status run_step(const ab_step *step, void **slots) {
    if (!does_arithmetic(step->primitive.kind) || !ab_dtype_is_half(step->output.layout.dtype))
        return ab_cpu_evaluate(step, slots);
    ab_step wide = *step;
    for (int i = 0; i < AB_MAX_INPUTS; i++) {
        if (!ab_dtype_is_float(step->inputs[i].layout.dtype))
            continue;
        wide.inputs[i] = wide_room(&step->inputs[i].layout, FIRST_WIDE_SLOT + i, slots);
        AB_TRY(convert(&step->inputs[i], &wide.inputs[i], slots));
    }
    wide.output = wide_room(&step->output.layout, SLOT_COUNT - 1, slots);
    AB_TRY(ab_cpu_evaluate(&wide, slots));
    return convert(&wide.output, &step->output, slots);
}

static void *make_input(const ab_layout *layout, uint64_t seed) {
    char *data = allocate(bytes_of(layout));
    int64_t count = ab_layout_elements(layout);
    int64_t last_row = layout->rank && layout->dims[0] > 1 ? count - layout->strides[0] : count;
    for (int64_t i = 0; i < count; i++) {
        double number = next_uniform(&seed);
        ab_element_store(layout->dtype,
                         ab_dtype_is_float(layout->dtype) ? number : number > -0.5 && i < last_row,
                         data + (size_t)i * ab_dtype_size(layout->dtype));
    }
    return data;
}

static ab_status run_schedule(const ab_graph *graph, const int64_t *symbols, void **slots, outcome *result) {
    const ab_sizes sizes = {graph->syms, symbols};
    for (size_t i = 0; i < graph->inputs.count; i++) {
        ab_layout layout;
        AB_TRY(ab_sizes_layout(sizes, graph->inputs.items[i].value, &layout));
        slots[AB_SLOT_FIRST_IO + i] = make_input(&layout, i + 1);
    }
    void **port = &slots[AB_SLOT_FIRST_IO + graph->inputs.count];
    for (size_t i = 0; i < graph->outputs.count; i++) {
        AB_TRY(ab_sizes_layout(sizes, graph->outputs.items[i].value, &result->layouts[i]));
        port[i] = allocate(bytes_of(&result->layouts[i]));
    }
    slots[AB_SLOT_ARENA] = allocate(result->schedule.arena_bytes);
    slots[AB_SLOT_FAULTS] = result->faults;
    for (size_t i = 0; i < result->schedule.steps.count; i++)
        AB_TRY(run_step(&result->schedule.steps.items[i], slots));
    result->output_count = graph->outputs.count;
    memcpy((void *)result->outputs, (void *)port, result->output_count * sizeof *port);
    memset((void *)port, 0, result->output_count * sizeof *port);
    return AB_OK;
}

static ab_status write_and_run(const ab_graph *graph, const ab_weights *placed, const int64_t *symbols,
                               void **slots, outcome *result) {
    result->weights_bytes = ab_weights_bytes(placed);
    char *block = slots[AB_SLOT_WEIGHTS] = allocate(result->weights_bytes);
    for (size_t i = 0; i < ab_weights_piece_count(placed); i++)
        AB_TRY(ab_weights_write(placed, &plain_packer, i, block + ab_weights_piece(placed, i).offset));
    AB_TRY(ab_graph_bind(graph, placed, &result->batching, 0, symbols, &result->schedule));
    return run_schedule(graph, symbols, slots, result);
}

ab_status run_graph(ab_graph *graph, int64_t batch, int64_t length, outcome *result) {
    *result = (outcome){0};
    ab_weights *placed;
    AB_TRY(ab_graph_analyze_batching(graph, &result->batching));
    AB_TRY(ab_weights_create(graph, &plain_packer, &placed));
    void *slots[SLOT_COUNT] = {0};
    ab_status status = write_and_run(graph, placed, (int64_t[]){batch, length}, slots, result);
    slots[AB_SLOT_FAULTS] = NULL;
    for (int slot = 0; slot < SLOT_COUNT; slot++)
        free(slots[slot]);
    ab_weights_destroy(placed);
    if (status != AB_OK)
        outcome_deinit(result);
    return status;
}

void outcome_deinit(outcome *result) {
    ab_schedule_deinit(&result->schedule);
    while (result->output_count > 0)
        free(result->outputs[--result->output_count]);
}

double output_element(const outcome *result, size_t number, int64_t index) {
    ab_dtype dtype = result->layouts[number].dtype;
    return ab_element_load(dtype,
                           (const char *)result->outputs[number] + (size_t)index * ab_dtype_size(dtype));
}

size_t count_steps(const outcome *result, ab_primitive_kind kind) {
    size_t count = 0;
    for (size_t i = 0; i < result->schedule.steps.count; i++)
        count += result->schedule.steps.items[i].primitive.kind == kind;
    return count;
}

// What is not finite must be the same in both.
static double relative_error(const outcome *got, const outcome *wanted, size_t number) {
    double error = 0, size = 1e-30;
    assert_memory_equal(got->layouts[number].dims, wanted->layouts[number].dims,
                        wanted->layouts[number].rank * sizeof(int64_t));
    assert_int_equal(got->layouts[number].dtype, wanted->layouts[number].dtype);
    for (int64_t i = 0; i < ab_layout_elements(&wanted->layouts[number]); i++) {
        double x = output_element(got, number, i), y = output_element(wanted, number, i);
        if (!isfinite(y) && (x == y || (isnan(x) && isnan(y))))
            continue;
        error += (x - y) * (x - y);
        size += y * y;
    }
    return sqrt(error / size);
}

static void list_steps(const ab_schedule *schedule, char *text, size_t size) {
    text[0] = 0;
    for (size_t i = 0, used = 0; i < schedule->steps.count && used < size; i++)
        used += (size_t)snprintf(text + used, size - used, "%s%s", i ? " " : "",
                                 ab_primitive_name(schedule->steps.items[i].primitive.kind));
}

const char *optimised_steps(graph_maker *make, int variant, const ab_compile_target *target,
                            double tolerance) {
    static char steps[1024];
    ab_builder plain, optimised;
    draft_begin(&plain);
    draft_begin(&optimised);
    make(&plain, variant);
    make(&optimised, variant);
    assert_ok(ab_graph_optimize(optimised.graph, target));
    for (int64_t batch = 1; batch <= 3; batch += 2) {
        outcome wanted, got;
        assert_ok(run_graph(plain.graph, batch, 5, &wanted));
        assert_ok(run_graph(optimised.graph, batch, 5, &got));
        list_steps(&got.schedule, steps, sizeof steps);
        for (size_t i = 0; i < wanted.output_count; i++) {
            double error = relative_error(&got, &wanted, i);
            require(error <= tolerance, "variant %d, batch %d: output %zu of \"%s\" is off by %g", variant,
                    (int)batch, i, steps, error);
        }
        outcome_deinit(&wanted);
        outcome_deinit(&got);
    }
    draft_end(&plain);
    draft_end(&optimised);
    return steps;
}
