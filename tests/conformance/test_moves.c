// Copy and gather.
#include "trial.h"

static void bits_input(trial *t, int input, ab_layout layout) {
    fill_bits(&t->memory, trial_input(t, input, layout, 0, 0));
}

static void check_copy(ab_layout from, ab_layout to) {
    trial t = trial_new(AB_COPY, from.dtype);
    bits_input(&t, 0, from);
    trial_output(&t, to);
    trial_check(&t);
}

static void strided_copy_case(ab_dtype dtype, int round) {
    ab_layout shape = random_shape(dtype, (int)random_between(0, one_in(4) ? AB_MAX_RANK : 4), 3000);
    ab_layout from = restyle(shape, round % STYLE_COUNT);
    check_copy(from, restyle(shape, round / STYLE_COUNT));
}

// An output never repeats an element, so it takes the styles before REPEATED.
static void copy_strides(void) {
    for_each_type(AB_COPY, STYLE_COUNT * REPEATED, strided_copy_case);
}

static void copy_edges(void) {
    static const ab_dtype one_of_each_size[] = {AB_UINT8, AB_FLOAT16, AB_FLOAT32, AB_INT64};
    for (size_t i = 0; i < AB_COUNT_OF(one_of_each_size); i++) {
        ab_dtype dtype = one_of_each_size[i];
        for (int edge = 0; edge < EDGE_COUNT; edge++) {
            check_copy(SHAPE(dtype, edges[edge]), SHAPE(dtype, edges[edge]));
            ab_layout matrices = SHAPE(dtype, 2, edges[edge], random_edge(65));
            check_copy(restyle(matrices, edge % 2 ? TRANSPOSED : DENSE),
                       restyle(matrices, edge % 2 ? DENSE : TRANSPOSED));
        }
        ab_layout large = SHAPE(dtype, 2, 49, 1031);
        check_copy(large, large);
        check_copy(restyle(large, TRANSPOSED), large);
    }
}

// Enough for a GPU to go by tiles, which are square, narrow in either direction, and ragged.
static void copy_large_tensors(void) {
    static const int64_t sizes[][3] = {{3, 211, 223}, {1, 14001, 10}, {2, 7, 9999}, {101, 37, 41}};
    static const ab_dtype dtypes[] = {AB_UINT8, AB_FLOAT16, AB_FLOAT32};
    for (size_t i = 0; i < AB_COUNT_OF(sizes); i++)
        for (int how = 0; how < STYLE_COUNT; how++) {
            ab_layout shape = SHAPE(ANY_OF(dtypes), sizes[i][0], sizes[i][1], sizes[i][2]);
            check_copy(restyle(shape, how),
                       restyle(shape, one_in(2) ? DENSE : random_between(0, REPEATED - 1)));
        }
}

// Indices for one axis of the data. They vary along the output's axes from `first` up to `end`.
static void add_indices(trial *t, int input, int data_axis, int first, int end) {
    ab_layout layout = t->step.output.layout;
    layout.dtype = one_in(2) ? AB_INT32 : AB_INT64;
    for (int axis = 0; axis < layout.rank; axis++)
        layout.dims[axis] = axis >= first && axis < end ? layout.dims[axis] : 1;
    layout = restyle(layout, one_in(3) ? SCATTERED : DENSE);
    double size = (double)t->step.inputs[AB_GATHER_DATA].layout.dims[data_axis];
    ab_layout *placed = &trial_input(t, input, layout, -size, size ? size - 1 : 0)->layout;
    for (int axis = 0; axis < layout.rank; axis++) {
        placed->strides[axis] *= layout.dims[axis] != 1;
        placed->dims[axis] = t->step.output.layout.dims[axis];
    }
    t->step.primitive.gather.axes[data_axis] = (struct ab_gather_axis){true, (int8_t)input};
}

// Rows of a table, by [batch, length] indices.
static trial embedding(ab_dtype dtype, int64_t batch, int64_t length, int64_t entries, int64_t width) {
    trial t = trial_new(AB_GATHER, dtype);
    fill_bits(&t.memory, trial_constant(&t, AB_GATHER_DATA, SHAPE(dtype, entries, width), 0, 0));
    trial_output(&t, SHAPE(dtype, batch, length, width));
    add_indices(&t, AB_GATHER_FIRST_INDEX, 0, 0, 2);
    t.step.primitive.gather.axes[1].source = 2;
    t.step.fault.row_axis = 0;
    return t;
}

static void embedding_case(ab_dtype dtype, int round) {
    static const int64_t widths[] = {1, 3, 8, 17, 64, 384};
    trial t = embedding(dtype, 3, random_edge(17), 50, widths[round]);
    trial_check(&t);
}

static void gather_embeddings(void) {
    for_each_type(AB_GATHER, 6, embedding_case);
}

// Pixels of an image, which may lie channels-first, as resizing takes them: many blocks and tasks of short
// runs.
static void pixels_case(ab_dtype dtype, int round) {
    static const int64_t channels[] = {1, 3, 20};
    trial t = trial_new(AB_GATHER, dtype);
    ab_layout pixels = SHAPE(dtype, 7, 9, channels[round % 3]);
    bits_input(&t, AB_GATHER_DATA, round / 3 % 2 ? reorder(pixels, (const int[]){2, 0, 1}) : pixels);
    trial_output(&t, SHAPE(dtype, 61, 47, pixels.dims[2]));
    add_indices(&t, AB_GATHER_FIRST_INDEX, 0, 0, 1 + round % 2);
    add_indices(&t, AB_GATHER_FIRST_INDEX + 1, 1, 1, 2);
    t.step.primitive.gather.axes[2].source = 2;
    t.step.fault.row_axis = 0;
    if (round >= 6)
        trial_set(&t, AB_GATHER_FIRST_INDEX, ab_layout_elements(&t.step.output.layout) / 2, 7);
    trial_check(&t);
}

static void gather_pixels(void) {
    for_required_types(AB_GATHER, 9, pixels_case);
}

// Each axis of the data is indexed, by indices that vary along any run of the output's axes, or else follows
// an axis of the output. That covers ONNX's Gather, GatherElements and GatherND.
static trial random_gather(ab_dtype dtype) {
    trial t = trial_new(AB_GATHER, dtype);
    ab_layout output = random_shape(dtype, (int)random_between(0, 5), 1500);
    ab_layout data = random_shape(dtype, (int)random_between(1, 4), 200);
    struct ab_gather_axis *axes = t.step.primitive.gather.axes;
    int64_t surely_indexed = random_between(0, data.rank - 1);
    for (int axis = data.rank - 1, source = output.rank; axis >= 0; axis--) {
        source -= 1 + one_in(3);
        axes[axis].indexed = axis == surely_indexed || source < 0 || one_in(4);
        if (axes[axis].indexed)
            continue;
        axes[axis].source = (int8_t)source;
        data.dims[axis] = output.dims[source] + one_in(3);
    }
    bits_input(&t, AB_GATHER_DATA, restyle(data, one_in(2) ? DENSE : random_between(0, STYLE_COUNT - 1)));
    trial_output(&t, output);
    for (int axis = 0, input = AB_GATHER_FIRST_INDEX; axis < data.rank; axis++) {
        int first = one_in(2) ? 0 : (int)random_between(0, output.rank);
        if (axes[axis].indexed)
            add_indices(&t, input++, axis, first,
                        one_in(2) ? output.rank : (int)random_between(first, output.rank));
    }
    t.step.fault.row_axis = (int32_t)random_between(-1, output.rank - 1);
    return t;
}

static void form_case(ab_dtype dtype, int round) {
    (void)round;
    trial t = random_gather(dtype);
    trial_check(&t);
}

static void gather_forms(void) {
    for_each_type(AB_GATHER, 16, form_case);
}

// 2^32 is in range if it is cut to 32 bits. An int32 index saturates instead.
static void spoil_indices(trial *t, int count) {
    const ab_layout *data = &t->step.inputs[AB_GATHER_DATA].layout;
    int axis = 0;
    while (!t->step.primitive.gather.axes[axis].indexed)
        axis++;
    double size = (double)data->dims[axis];
    const double bad[] = {size, -size - 1, 0x1p32, -0x1p32, 0x1p63, -0x1p63};
    for (int i = 0; i < count; i++) {
        int64_t index = random_between(0, ab_layout_elements(&t->step.output.layout) - 1);
        trial_set(t, AB_GATHER_FIRST_INDEX, index, ANY_OF(bad));
    }
    t->step.fault.tag = (uint32_t)random_between(1, UINT32_MAX);
    t->note = "bad indices";
}

static void fault_case(ab_dtype dtype, int round) {
    trial t = round % 2 ? random_gather(dtype) : embedding(dtype, 9, 5, round ? 20 : 0, 8 + round / 4);
    spoil_indices(&t, 1 + round / 2);
    trial_check(&t);
}

static void gather_faults(void) {
    for_each_type(AB_GATHER, 8, fault_case);
}

// The first step finds a bad index in row 1, and the second in rows 1 and 2.
static void gather_keeps_the_first_fault(void) {
    trial t = trial_of_model(AB_GATHER, AB_FLOAT32);
    trial_input(&t, AB_GATHER_DATA, SHAPE(AB_FLOAT32, 4), -1, 1);
    trial_output(&t, SHAPE(AB_FLOAT32, 4));
    t.step.primitive.gather.axes[0] = (struct ab_gather_axis){true, AB_GATHER_FIRST_INDEX};
    ab_step steps[2];
    for (int i = 0; i < 2; i++) {
        trial_input(&t, AB_GATHER_FIRST_INDEX, SHAPE(AB_INT64, 4), 0, 3);
        trial_set(&t, AB_GATHER_FIRST_INDEX, 1, 4);
        trial_set(&t, AB_GATHER_FIRST_INDEX, 1 + i, 4);
        steps[i] = t.step;
        steps[i].fault = (ab_fault){.tag = i ? 3 : 5, .row_axis = 0};
    }
    case_begin(AB_FLOAT32, "two gathers with bad indices");
    job work;
    if (job_create(steps, 2, t.options, &work)) {
        const uint32_t *flags = (const void *)job_run(&work, &t.memory, PLAINLY).bytes[AB_SLOT_FAULTS];
        if (memcmp(flags, (uint32_t[]){0, 5, 3, 0}, 4 * sizeof *flags) != 0)
            case_fail("the flags are %u %u %u %u, want 0 5 3 0", flags[0], flags[1], flags[2], flags[3]);
        job_destroy(&work);
    }
    case_end();
    image_free(&t.memory);
}

const test move_tests[] = {TEST(copy_edges),
                           TEST(copy_strides),
                           TEST(copy_large_tensors),
                           TEST(gather_embeddings),
                           TEST(gather_pixels),
                           TEST(gather_forms),
                           TEST(gather_faults),
                           TEST(gather_keeps_the_first_fault),
                           {0}};
