#include "chain.h"

#include "base/checked.h"
#include "program.h"

enum { ROWS = 32, WIDTH = 128, SIZE = ROWS * WIDTH, FOLDED_ROWS = 2, FAULT_BYTES = AB_SLOT_ALIGNMENT };

// `now` holds the latest value, and `spare` the one before it, which the next step overwrites.
typedef struct builder {
    chain *made;
    ab_dtype dtype;
    ab_operand now, spare, small;
} builder;

static ab_operand viewed(ab_operand operand, ab_layout layout) {
    operand.layout = layout;
    return operand;
}

static ab_operand constant(builder *b, ab_layout layout, double bound) {
    ab_operand operand = image_add(&b->made->memory, AB_SLOT_WEIGHTS, layout, 0);
    fill_between(&b->made->memory, &operand, -bound, bound);
    return operand;
}

static ab_step *append(builder *b, ab_primitive_kind kind, ab_operand input, ab_operand output) {
    require(b->made->count < MOST_STEPS, "too many steps");
    ab_step *step = &b->made->steps[b->made->count++];
    *step = (ab_step){.primitive.kind = kind, .inputs = {input}, .output = output, .fault = {1, -1}};
    return step;
}

static ab_step *advance(builder *b, ab_primitive_kind kind, ab_layout shape) {
    ab_operand from = b->now;
    b->now = b->spare;
    b->spare = from;
    return append(b, kind, viewed(from, shape), viewed(b->now, shape));
}

// Adds `small`, over and over, to the rows of the latest value in reverse order.
static void mix_in_small(builder *b) {
    ab_step *step = advance(b, AB_ELEMENTWISE, SHAPE(b->dtype, ROWS, WIDTH));
    step->inputs[0].offset += (SIZE - WIDTH) * ab_dtype_size(b->dtype);
    step->inputs[0].layout.strides[0] = -WIDTH;
    step->inputs[1] = viewed(b->small, step->output.layout);
    step->inputs[1].layout.strides[0] = 0;
    ab_expression *program = &step->primitive.expression;
    int x = emit_leaf(program, AB_OP_INPUT, b->dtype, 0);
    emit(program, AB_OP_ADD, b->dtype, x, emit_leaf(program, AB_OP_INPUT, b->dtype, 1), 0);
}

static void add_transformer_steps(builder *b) {
    ab_dtype dtype = b->dtype;
    ab_step *step = advance(b, AB_MATMUL, SHAPE(dtype, ROWS, WIDTH));
    step->inputs[AB_MATMUL_B] = constant(b, SHAPE(dtype, WIDTH, WIDTH), 0.2);
    step->primitive.matmul = (ab_matmul_params){.scale = 1, .epilogue.activation = AB_ACTIVATION_GELU};

    step = advance(b, AB_ATTENTION, SHAPE(dtype, 1, ROWS, WIDTH / 32, 32));
    step->inputs[AB_ATTENTION_K] = step->inputs[AB_ATTENTION_V] = step->inputs[AB_ATTENTION_Q];
    step->primitive.attention.scale = 0.5F;

    // A long sum with few results, which a back end is likely to split by way of its scratch memory.
    step = append(b, AB_MATMUL, viewed(b->now, SHAPE(dtype, FOLDED_ROWS, SIZE / FOLDED_ROWS)),
                  viewed(b->small, SHAPE(dtype, FOLDED_ROWS, WIDTH / FOLDED_ROWS)));
    step->inputs[AB_MATMUL_B] = constant(b, SHAPE(dtype, SIZE / FOLDED_ROWS, WIDTH / FOLDED_ROWS), 0.02);
    step->primitive.matmul.scale = 1;
    mix_in_small(b);

    advance(b, AB_SOFTMAX, SHAPE(dtype, ROWS, WIDTH))->primitive.softmax.logarithm = true;
    advance(b, AB_NORM, SHAPE(dtype, ROWS, WIDTH))->primitive.norm.epsilon = 1e-5F;
}

static void add_image_steps(builder *b) {
    ab_dtype dtype = b->dtype;
    ab_layout pixels = SHAPE(dtype, 1, 16, 16, SIZE / 256);
    ab_window window = {{3, 3}, {1, 1}, {1, 1}, {1, 1}, {1, 1}};
    advance(b, AB_POOL, pixels)->primitive.pool = (ab_pool_params){window, AB_POOL_MEAN};

    ab_step *step = advance(b, AB_CONV, pixels);
    step->inputs[AB_CONV_WEIGHTS] = constant(b, SHAPE(dtype, SIZE / 256, 3, 3, SIZE / 256), 0.4);
    step->primitive.conv = (ab_conv_params){.window = window, .groups = 1};

    step = advance(b, AB_COPY, SHAPE(dtype, ROWS, WIDTH));
    step->inputs[0].layout = restyle(step->output.layout, TRANSPOSED);

    step = append(b, AB_REDUCE, viewed(b->now, SHAPE(dtype, WIDTH, ROWS)), b->small);
    step->primitive.reduce = (ab_reduce_params){AB_MEAN, 1};
    mix_in_small(b);

    step = advance(b, AB_GATHER, SHAPE(dtype, ROWS, WIDTH));
    step->inputs[AB_GATHER_FIRST_INDEX] = constant(b, SHAPE(AB_INT32, ROWS, WIDTH), ROWS - 1);
    step->primitive.gather = (ab_gather_params){{{true, AB_GATHER_FIRST_INDEX}, {false, 1}}};
}

chain *chain_new(ab_dtype dtype, int laps) {
    chain *made = allocate(1, sizeof *made);
    ab_layout flat = SHAPE(dtype, SIZE);
    made->input = image_add(&made->memory, AB_SLOT_FIRST_IO, flat, 0);
    made->output = image_add(&made->memory, SLOT_OUTPUT, flat, 0);
    made->bytes = SIZE * ab_dtype_size(dtype);
    fill_between(&made->memory, &made->input, -2, 2);

    builder b = {.made = made, .dtype = dtype};
    b.now = image_add(&made->memory, AB_SLOT_ARENA, flat, 0);
    b.spare = image_add(&made->memory, AB_SLOT_ARENA, flat, 0);
    b.small = image_add(&made->memory, AB_SLOT_ARENA, SHAPE(dtype, WIDTH), 0);
    append(&b, AB_COPY, made->input, b.now);
    for (int lap = 0; lap < laps; lap++) {
        add_transformer_steps(&b);
        add_image_steps(&b);
    }
    append(&b, AB_COPY, b.now, made->output);
    return made;
}

void chain_free(chain *gone) {
    image_free(&gone->memory);
    free(gone);
}

// The pinned buffer holds the fault flags, and then each placement's input and output.
static ab_place placement_place(const lane *at, int placement, bool output) {
    return ab_buffer_place(&at->pinned, FAULT_BYTES + (2 * (size_t)placement + output) * at->work->bytes);
}

uint8_t *lane_input(const lane *at, int placement) {
    return placement_place(at, placement, false).host;
}

uint8_t *lane_output(const lane *at, int placement) {
    return placement_place(at, placement, true).host;
}

ab_status lane_create(const chain *work, const job *compiled, int placements, lane *made) {
    *made = (lane){.work = work, .program = compiled->program};
    size_t starts[SLOT_COUNT + 1] = {0};
    for (int slot = 0; slot < SLOT_COUNT; slot++) {
        size_t size = slot == AB_SLOT_SCRATCH ? compiled->scratch_bytes : work->memory.sizes[slot];
        starts[slot + 1] = ab_align(starts[slot] + size, AB_SLOT_ALIGNMENT);
    }
    ab_buffer buffer;
    AB_TRY(backend->buffer_create(driver, AB_MEMORY_DEVICE, starts[SLOT_COUNT], &buffer));
    made->resident = buffer;
    AB_TRY(backend->buffer_create(driver, AB_MEMORY_PINNED, FAULT_BYTES + 2 * work->bytes * placements,
                                  &buffer));
    made->pinned = buffer;
    memset(made->pinned.host, 0, FAULT_BYTES);
    for (int slot = 0; slot < SLOT_COUNT; slot++)
        made->slots[slot] = ab_buffer_place(&made->resident, starts[slot]);
    made->slots[AB_SLOT_FAULTS] = ab_buffer_place(&made->pinned, 0);

    ab_backend_stream *stream = NULL;
    AB_TRY(backend->stream_create(driver, 0, &stream));
    made->stream = stream;
    AB_TRY(stream_copy(stream, (ab_place){.host = work->memory.bytes[AB_SLOT_WEIGHTS]},
                       made->slots[AB_SLOT_WEIGHTS], work->memory.sizes[AB_SLOT_WEIGHTS]));
    AB_TRY(stream_drain(stream));
    ab_executable *executable = NULL;
    if (backend->executable_create)
        AB_TRY(backend->executable_create(driver, stream, made->program, made->slots, SLOT_COUNT, false,
                                          &executable));
    made->executable = executable;
    return AB_OK;
}

void lane_destroy(lane *gone) {
    if (gone->stream)
        backend->stream_destroy(driver, gone->stream);
    if (gone->executable)
        backend->executable_destroy(driver, gone->executable);
    if (gone->pinned.size)
        backend->buffer_destroy(driver, AB_MEMORY_PINNED, &gone->pinned);
    if (gone->resident.size)
        backend->buffer_destroy(driver, AB_MEMORY_DEVICE, &gone->resident);
}

static ab_place place_of(const lane *at, const ab_operand *operand) {
    return ab_place_advance(at->slots[operand->slot], operand->offset);
}

ab_status lane_launch(const lane *at, int placement, bool by_executable, ab_interval *finished) {
    const chain *work = at->work;
    ab_transfer upload = {placement_place(at, placement, false), place_of(at, &work->input), work->bytes};
    ab_transfer download = {place_of(at, &work->output), placement_place(at, placement, true), work->bytes};
    ab_place slots[SLOT_COUNT]; // on the stack, as they are borrowed for the call only
    memcpy(slots, at->slots, sizeof slots);
    ab_launch launch = {.program = at->program,
                        .executable = by_executable ? at->executable : NULL,
                        .slots = slots,
                        .slot_count = SLOT_COUNT,
                        .uploads = &upload,
                        .upload_count = 1,
                        .downloads = &download,
                        .download_count = 1,
                        .finished = finished};
    return backend->launch(driver, at->stream, &launch);
}
