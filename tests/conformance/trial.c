#include "trial.h"

#include <inttypes.h>

#include "base/alloc.h"
#include "base/checked.h"
#include "describe.h"
#include "primitives/descriptor.h"

const ab_dtype all_dtypes[DTYPE_COUNT] = {AB_FLOAT32, AB_FLOAT16, AB_BFLOAT16, AB_FLOAT64, AB_INT64,
                                          AB_INT32,   AB_INT16,   AB_INT8,     AB_UINT64,  AB_UINT32,
                                          AB_UINT16,  AB_UINT8,   AB_BOOL};
const int64_t edges[EDGE_COUNT] = {1,  2,  3,  7,  8,   9,   15,  16,  17,  31, 32,
                                   33, 63, 64, 65, 127, 128, 129, 255, 256, 257};

int64_t random_edge(int64_t greatest) {
    int count = 1;
    while (count < EDGE_COUNT && edges[count] <= greatest)
        count++;
    return edges[random_between(0, count - 1)];
}

static bool is_required(ab_primitive_kind kind, ab_dtype dtype) {
    if (kind == AB_SCAN)
        return dtype != AB_BOOL && !ab_dtype_is_half(dtype) &&
               (dtype != AB_FLOAT64 || backend != &ab_vulkan_backend);
    if (kind == AB_RECURRENT)
        return true;
    if (kind == AB_SCATTER || kind == AB_SORT)
        return backend != &ab_vulkan_backend;
    if (kind == AB_INTEGER_MATMUL || kind == AB_INTEGER_CONV)
        return backend != &ab_vulkan_backend;
    if (kind == AB_WEIGHT_ONLY_MATMUL)
        return dtype == AB_FLOAT32 || (ab_dtype_is_half(dtype) && backend != &ab_cpu_backend);
    if (kind == AB_PAGED_ATTENTION)
        return backend == &ab_cuda_backend ? ab_dtype_is_single_or_half(dtype)
                                           : backend == &ab_cpu_backend && dtype == AB_FLOAT32;
    if (kind > AB_SCATTER) // only the CPU must have the others from here on
        return backend == &ab_cpu_backend;
    if (dtype == AB_FLOAT32 || kind == AB_COPY || kind == AB_GATHER || kind == AB_ELEMENTWISE)
        return true;
    // A CPU gains nothing from half arithmetic, so there a model may be widened instead.
    return ab_dtype_is_half(dtype) && backend != &ab_cpu_backend;
}

static bool computes_in_float64(const ab_primitive *primitive) {
    for (int i = 0; primitive->kind == AB_ELEMENTWISE && i < primitive->expression.count; i++)
        if (primitive->expression.instructions[i].dtype == AB_FLOAT64)
            return true;
    return false;
}

static bool is_optional_form(const ab_primitive *primitive) {
    return (primitive->kind == AB_SOFTMAX && primitive->softmax.exact_near_one) ||
           (backend == &ab_vulkan_backend && computes_in_float64(primitive)); // Metal has none
}

// Attention that is not fused still runs, as two products and a softmax. So only the usual heads are
// required.
static bool may_be_declined(const ab_step *step) {
    if (!is_required(step->primitive.kind, step->output.layout.dtype) || is_optional_form(&step->primitive))
        return true;
    int64_t width = row_length(&step->inputs[AB_ATTENTION_Q].layout);
    return step->primitive.kind == AB_ATTENTION &&
           (width != row_length(&step->output.layout) || (width != 32 && width != 64 && width != 128));
}

static bool has_meaning(ab_primitive_kind kind, ab_dtype dtype) {
    if (kind == AB_ATTENTION || kind == AB_NORM || kind == AB_SOFTMAX)
        return ab_dtype_is_float(dtype);
    return dtype != AB_BOOL || kind == AB_REDUCE;
}

bool rounds_to_bfloat16(void) {
    const ab_primitive product = {AB_MATMUL, .matmul = {1, .math_mode = AB_MATH_MODE_BFLOAT16}};
    return backend == &ab_cpu_backend && backend->supports(&product, AB_FLOAT32, NULL);
}

// `for_required_types` sets this for the trials that its body makes, so that each test of attention covers
// both modes.
static ab_math_mode attention_mode;

void for_required_types(ab_primitive_kind kind, int rounds, void (*body)(ab_dtype dtype, int round)) {
    if (!is_required(kind, AB_FLOAT32))
        case_decline();
    for (int i = 0; i < DTYPE_COUNT; i++)
        for (int round = 0; round < rounds && is_required(kind, all_dtypes[i]); round++)
            body(all_dtypes[i], round);
    attention_mode = AB_MATH_MODE_BFLOAT16;
    for (int round = 0; round < rounds && kind == AB_ATTENTION && rounds_to_bfloat16(); round++)
        body(AB_FLOAT32, round);
    attention_mode = AB_MATH_MODE_DEFAULT;
}

void for_each_type(ab_primitive_kind kind, int rounds, void (*body)(ab_dtype dtype, int round)) {
    for_required_types(kind, rounds, body);
    const int64_t widths[AB_MAX_INPUTS] = {64, 64, 64};
    ab_primitive plainest = {.kind = kind};
    for (int i = 0; i < DTYPE_COUNT; i++) {
        ab_dtype dtype = all_dtypes[i];
        if (is_required(kind, dtype) || !has_meaning(kind, dtype))
            continue;
        // A reduction or a pool is often offered in some forms only, and is cheap to try.
        if (kind != AB_REDUCE && kind != AB_POOL && !backend->supports(&plainest, dtype, widths))
            continue;
        for (int round = 0; round < rounds; round++)
            if (rounds < 8 || one_in(4))
                body(dtype, round);
    }
}

trial trial_of_model(ab_primitive_kind kind, ab_dtype dtype) {
    trial t = {.step = {.primitive.kind = kind, .fault = {.tag = 7, .row_axis = -1}},
               .dtype = dtype,
               .repeat = true};
    if (kind == AB_ATTENTION)
        t.step.primitive.attention.math_mode = attention_mode;
    return t;
}

trial trial_new(ab_primitive_kind kind, ab_dtype dtype) {
    trial t = trial_of_model(kind, dtype);
    t.unaligned = one_in(3);
    t.repeat = one_in(6);
    t.options.reproducible = one_in(4);
    return t;
}

static ab_operand place(trial *t, int slot, ab_layout layout) {
    return image_add(&t->memory, slot, layout, t->unaligned && one_in(2) ? random_between(1, 3) : 0);
}

ab_operand *trial_input(trial *t, int input, ab_layout layout, double low, double high) {
    t->step.inputs[input] = place(t, one_in(3) ? AB_SLOT_ARENA : AB_SLOT_FIRST_IO + input, layout);
    fill_between(&t->memory, &t->step.inputs[input], low, high);
    return &t->step.inputs[input];
}

ab_operand *trial_constant(trial *t, int input, ab_layout layout, double low, double high) {
    t->step.inputs[input] = place(t, AB_SLOT_WEIGHTS, layout);
    fill_between(&t->memory, &t->step.inputs[input], low, high);
    return &t->step.inputs[input];
}

void trial_output(trial *t, ab_layout layout) {
    t->step.output = place(t, one_in(2) ? AB_SLOT_ARENA : SLOT_OUTPUT, layout);
}

void trial_set(trial *t, int input, int64_t index, double value) {
    const ab_operand *operand = &t->step.inputs[input];
    ab_element_store(operand->layout.dtype, value, element_at(&t->memory, operand, index));
}

static bool is_supported(const ab_step *step) {
    int64_t widths[AB_MAX_INPUTS] = {0};
    for (int input = 0; input < AB_MAX_INPUTS; input++)
        if (ab_operand_present(&step->inputs[input]))
            widths[input] = row_length(&step->inputs[input].layout);
    return backend->supports(&step->primitive, step->output.layout.dtype, widths);
}

// Packs from a copy at an odd address, and without the epilogue, which may be fused in later.
void pack_second_input(image *memory, ab_step *step) {
    ab_operand *operand = &step->inputs[1];
    ab_primitive bare = step->primitive;
    if (bare.kind == AB_MATMUL)
        bare.matmul = (ab_matmul_params){.scale = 1, .math_mode = bare.matmul.math_mode};
    else if (bare.kind == AB_CONV)
        bare.conv.epilogue = (ab_epilogue_params){0};
    size_t size = backend->packed_size(driver, &bare, 1, &operand->layout);
    if (size == 0)
        return;
    size_t slot_size = memory->sizes[operand->slot];
    uint8_t *source = allocate(slot_size + 1, 1);
    memcpy(source + 1, memory->bytes[operand->slot], slot_size);
    size_t offset = image_reserve(memory, AB_SLOT_WEIGHTS, size, 0);
    uint8_t *packed = aligned_alloc(AB_SLOT_ALIGNMENT, ab_align(size + 1, AB_SLOT_ALIGNMENT));
    require(packed, "out of memory");
    memset(packed, POISON, size + 1);
    backend->pack(driver, &bare, 1, &operand->layout, source + 1 + operand->offset, packed);
    if (packed[size] != POISON)
        case_fail("pack wrote past packed_size");
    memcpy(memory->bytes[AB_SLOT_WEIGHTS] + offset, packed, size);
    free(packed);
    free(source);
    *operand =
        (ab_operand){.layout = operand->layout, .slot = AB_SLOT_WEIGHTS, .packed = true, .offset = offset};
}

static void begin_case(const trial *t, const ab_step *step) {
    ab_text line = {0};
    describe(step, t->options, &line);
    if (t->note)
        ab_text_append(&line, " (%s)", t->note);
    require(!line.failed, "out of memory");
    case_begin(t->dtype, line.data);
    ab_free(line.data);
}

// Gives the step as the back end is to see it. False if there is nothing to run.
static bool prepare(trial *t, ab_step *step, job *work) {
    *step = t->step;
    bool supported = is_supported(step);
    if (!supported && may_be_declined(step)) {
        case_decline();
        return false;
    }
    if (supported && t->pack)
        pack_second_input(&t->memory, step);
    begin_case(t, step);
    if (!supported)
        case_fail("not supported, but required");
    if (!supported || !job_create(step, 1, t->options, work))
        return false;
    work->loose = t->unaligned;
    return true;
}

static void finish(trial *t) {
    case_end();
    image_free(&t->memory);
}

// The first slot in which the two differ, or -1.
static int first_difference(const image *a, const image *b, size_t *offset) {
    for (int slot = 0; slot < SLOT_COUNT; slot++)
        if (a->sizes[slot] && memcmp(a->bytes[slot], b->bytes[slot], a->sizes[slot]) != 0) {
            for (*offset = 0; a->bytes[slot][*offset] == b->bytes[slot][*offset];)
                ++*offset;
            return slot;
        }
    return -1;
}

// Wipes the output in `after`, which must then be as it began.
static void check_untouched(const trial *t, image *after) {
    const ab_operand *output = &t->step.output;
    size_t size = ab_dtype_size(output->layout.dtype), offset = 0;
    int64_t count = ab_layout_elements(&output->layout),
            run = ab_layout_is_dense(&output->layout) ? count : 1;
    for (int64_t index = 0; index < count; index += run)
        memset(element_at(after, output, index), POISON, run * size);
    int slot = first_difference(&t->memory, after, &offset);
    if (slot == output->slot)
        case_fail("wrote outside the output, %td bytes from its start", (ptrdiff_t)(offset - output->offset));
    else if (slot >= 0)
        case_fail("wrote to slot %d, at %zu", slot, offset);
}

static void check_same_bits(const trial *t, const job *work, const image *first) {
    static const char *const ways[WAY_COUNT] = {[AGAIN] = "in a second, blocking launch with other scratch",
                                                [ON_ANOTHER_STREAM] = "on another queue",
                                                [BY_EXECUTABLE] = "through a replay"};
    for (way how = AGAIN; how < (backend->executable_create ? WAY_COUNT : BY_EXECUTABLE); how++) {
        image again = job_run(work, &t->memory, how);
        size_t offset = 0;
        int slot = first_difference(first, &again, &offset);
        if (slot >= 0)
            case_fail("other bits %s: slot %d, at %zu", ways[how], slot, offset);
    }
}

int64_t trial_check(trial *t) {
    ab_step step;
    job work;
    verdict result = {0};
    if (prepare(t, &step, &work)) {
        image after = job_run(&work, &t->memory, PLAINLY);
        result = judge(&t->step, t->options.tf32, &t->memory, &after);
        image first = t->repeat ? image_clone(&after) : (image){0};
        check_untouched(t, &after);
        if (!result.accepted)
            case_fail("%s", result.complaint);
        else if (t->repeat)
            check_same_bits(t, &work, &first);
        image_free(&first);
        job_destroy(&work);
    }
    finish(t);
    return result.compared;
}

void trial_check_refused(trial *t, const ab_step *other, const image *other_memory) {
    ab_step step;
    job work;
    if (prepare(t, &step, &work)) {
        image after = job_run(&work, &t->memory, PLAINLY);
        verdict own = judge(&t->step, false, &t->memory, &after);
        if (!own.accepted)
            case_fail("%s", own.complaint);
        if (judge(other, false, other_memory, &after).accepted)
            case_fail("also passes as the answer to another question");
        job_destroy(&work);
    }
    finish(t);
}

static size_t bytes_per_position(const ab_operand *operand) {
    const ab_layout *layout = &operand->layout;
    return ab_layout_elements(layout) / layout->dims[0] * ab_dtype_size(layout->dtype);
}

// Runs `count` positions from `first` on, moved to the front, as if they were a batch of their own.
static void check_part(const trial *t, ab_step step, unsigned batched, const image *whole, int64_t first,
                       int64_t count) {
    image part = image_clone(&t->memory);
    for (int input = 0; input < AB_MAX_INPUTS; input++) {
        ab_operand *operand = &step.inputs[input];
        if (!(batched >> input & 1) || !ab_operand_present(operand))
            continue;
        uint8_t *start = element_at(&part, operand, 0);
        memmove(start, start + first * bytes_per_position(operand), count * bytes_per_position(operand));
        operand->layout.dims[0] = count;
    }
    size_t size = bytes_per_position(&step.output);
    step.output.layout.dims[0] = count;
    job work;
    if (job_create(&step, 1, t->options, &work)) {
        image after = job_run(&work, &part, PLAINLY);
        const uint8_t *among_all = element_at(whole, &step.output, 0) + first * size;
        if (memcmp(element_at(&after, &step.output, 0), among_all, count * size) != 0)
            case_fail("%" PRId64 " rows from %" PRId64 " on have other bits by themselves", count, first);
        job_destroy(&work);
    }
    image_free(&part);
}

void trial_check_rows(trial *t, unsigned batched) {
    ab_step step;
    job work;
    t->options.reproducible = true;
    if (prepare(t, &step, &work)) {
        image after = job_run(&work, &t->memory, PLAINLY), whole = image_clone(&after);
        verdict result = judge(&t->step, false, &t->memory, &whole);
        if (!result.accepted)
            case_fail("%s", result.complaint);
        int64_t rows = step.output.layout.dims[0];
        for (int64_t count = 1; result.accepted && count < rows; count = 3 * count + 1)
            check_part(t, step, batched, &whole, one_in(2) ? rows - count : random_between(1, rows - count),
                       count);
        image_free(&whole);
        job_destroy(&work);
    }
    finish(t);
}

static ab_operand restyled_copy(const image *from, const ab_operand *view, ab_access access, image *to,
                                int slot) {
    static const style with_dense_rows[] = {DENSE, PADDED_ROWS, SCATTERED_ROWS};
    style how = access == AB_ACCESS_ANY     ? random_between(DENSE, SCATTERED)
                : access == AB_ACCESS_DENSE ? DENSE
                                            : ANY_OF(with_dense_rows);
    ab_layout layout = ab_layout_dense(view->layout.dtype, view->layout.rank, view->layout.dims);
    ab_operand copy = image_add(to, slot, restyle(layout, how), 0);
    for (int64_t index = 0, count = ab_layout_elements(&layout); index < count; index++)
        memcpy(element_at(to, &copy, index), element_at(from, view, index), ab_dtype_size(layout.dtype));
    return copy;
}

static void check_alone(const trial *t, const image *whole, const ab_step *part, int number) {
    const ab_layout *view = &part->output.layout;
    image memory = {0};
    ab_step step = *part;
    for (int input = 0; input < AB_MAX_INPUTS; input++)
        if (ab_operand_present(&part->inputs[input]))
            step.inputs[input] = restyled_copy(&t->memory, &part->inputs[input],
                                               ab_primitive_input(step.primitive.kind, input)->access,
                                               &memory, AB_SLOT_FIRST_IO + input);
    step.output = image_add(&memory, SLOT_OUTPUT, ab_layout_dense(view->dtype, view->rank, view->dims), 0);
    job work;
    if (job_create(&step, 1, t->options, &work)) {
        image after = job_run(&work, &memory, PLAINLY);
        int64_t index = 0, count = ab_layout_elements(view);
        while (index < count &&
               memcmp(element_at(&after, &step.output, index), element_at(whole, &part->output, index),
                      ab_dtype_size(view->dtype)) == 0)
            index++;
        if (index < count)
            case_fail("part %d, %s, has other bits by itself, first at %" PRId64, number,
                      ab_shape_text(view->rank, view->dims).text, index);
        job_destroy(&work);
    }
    image_free(&memory);
}

void trial_check_parts(trial *t, const ab_step *parts, int count) {
    ab_step step;
    job work;
    t->options.reproducible = true;
    if (prepare(t, &step, &work)) {
        image after = job_run(&work, &t->memory, PLAINLY), whole = image_clone(&after);
        verdict result = judge(&t->step, t->options.tf32, &t->memory, &whole);
        check_untouched(t, &after);
        if (!result.accepted)
            case_fail("%s", result.complaint);
        for (int i = 0; result.accepted && i < count; i++)
            if (ab_layout_elements(&parts[i].output.layout) > 0)
                check_alone(t, &whole, &parts[i], i);
        image_free(&whole);
        job_destroy(&work);
    }
    finish(t);
}
