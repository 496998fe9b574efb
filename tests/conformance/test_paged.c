// Paged attention. Each sequence's result is held against the reference for plain attention over the same
// keys. All that a case does not fill is NaN, so a kernel that reads past a sequence's keys fails.
#include <math.h>
#include <stdio.h>

#include "base/checked.h"
#include "primitives/page_table.h"
#include "program.h"
#include "trial.h"

enum { MOST_SEQUENCES = 6, CACHES = 3, MASKS = 2, KEYS = 0, VALUES = 1 };

typedef enum masking { CAUSAL, WINDOWED, ADDED, ADDED_BY_HEAD, MASKING_COUNT } masking;

typedef struct sequence {
    int32_t first_token, count, stored, page_shift, page_rows;
    size_t *pages, caches[CACHES]; // offsets in the heap, and from a page's start
    ab_step plain;                 // the same attention, with its inputs in `gathered`
    image gathered;
} sequence;

typedef struct paged_case {
    trial t;
    int64_t heads, widths[2], tokens, used_tokens;
    bool appends;
    int count;
    sequence sequences[MOST_SEQUENCES];
    image heap; // has all the pages in one slot
    ab_buffer resident, staging;
    ab_step steps[3]; // RoPE may come first
    size_t step_count;
} paged_case;

static int32_t key_count(const paged_case *c, const sequence *s) {
    return s->stored + (c->appends ? s->count : 0);
}

static uint8_t *cached_row(const paged_case *c, const sequence *s, int which, int64_t key, int64_t head) {
    const ab_paged_params *params = &c->t.step.primitive.paged;
    int64_t page = key >> s->page_shift, row = key - (page << s->page_shift);
    int64_t number = params->heads_first ? head * s->page_rows + row : row * params->kv_heads + head;
    return c->heap.bytes[AB_SLOT_ARENA] + s->pages[page] +
           s->caches[which == KEYS ? params->key_cache : params->value_cache] +
           (size_t)(number * c->widths[which]) * ab_dtype_size(c->t.dtype);
}

// Copies some of the gathered keys and values to their places in the heap.
static void scatter_rows(const paged_case *c, const sequence *s, int64_t first_key, int64_t end_key) {
    int64_t heads = c->t.step.primitive.paged.kv_heads;
    for (int which = KEYS; which <= VALUES; which++)
        for (int64_t row = first_key * heads; row < end_key * heads; row++)
            memcpy(cached_row(c, s, which, row / heads, row % heads),
                   element_at(&s->gathered, &s->plain.inputs[AB_ATTENTION_K + which], row * c->widths[which]),
                   (size_t)c->widths[which] * ab_dtype_size(c->t.dtype));
}

static void make_pages(paged_case *c, sequence *s) {
    bool is_single = one_in(4);
    s->page_shift = is_single ? AB_SINGLE_PAGE_SHIFT : AB_PAGE_SHIFT;
    s->page_rows = is_single ? key_count(c, s) : AB_PAGE_ROWS;
    size_t cache_bytes = ab_align((size_t)(s->page_rows * ab_max(c->widths[KEYS], c->widths[VALUES])) *
                                      c->t.step.primitive.paged.kv_heads * ab_dtype_size(c->t.dtype),
                                  AB_CACHE_ALIGNMENT);
    for (int i = 0; i < CACHES; i++)
        s->caches[i] = i * cache_bytes;
    int64_t pages = ab_ceil_div(key_count(c, s), s->page_rows);
    s->pages = allocate(pages, sizeof *s->pages);
    while (pages-- > 0)
        s->pages[pages] = image_reserve(&c->heap, AB_SLOT_ARENA, CACHES * cache_bytes, 0);
}

static void add_sequence(paged_case *c, int32_t stored, int32_t count) {
    sequence *s = &c->sequences[c->count++];
    const ab_paged_params *params = &c->t.step.primitive.paged;
    *s = (sequence){
        (int32_t)c->used_tokens, count, c->appends ? stored : stored + 1,
        .plain.primitive = {AB_ATTENTION, .attention = {.scale = params->scale, .guard = params->guard}}};
    c->used_tokens += count;
    ab_operand *inputs = s->plain.inputs;
    inputs[AB_ATTENTION_Q] =
        image_add(&s->gathered, AB_SLOT_ARENA, SHAPE(c->t.dtype, 1, count, c->heads, c->widths[KEYS]), 0);
    inputs[AB_ATTENTION_MASK] =
        image_add(&s->gathered, AB_SLOT_ARENA, SHAPE(AB_FLOAT32, 1, c->heads, count, key_count(c, s)), 0);
    for (int which = KEYS; which <= VALUES; which++) {
        inputs[AB_ATTENTION_K + which] =
            image_add(&s->gathered, AB_SLOT_ARENA,
                      SHAPE(c->t.dtype, 1, key_count(c, s), params->kv_heads, c->widths[which]), 0);
        fill_between(&s->gathered, &inputs[AB_ATTENTION_K + which], -2, 2);
    }
    make_pages(c, s);
    scatter_rows(c, s, 0, s->stored);
}

static paged_case *case_new(ab_dtype dtype, int32_t kv_heads, int64_t group, int64_t key_width,
                            int32_t value_width) {
    paged_case *c = allocate(1, sizeof *c);
    *c = (paged_case){trial_new(AB_PAGED_ATTENTION, dtype),
                      kv_heads * group,
                      {key_width, value_width},
                      .appends = !one_in(5)};
    int32_t key_cache = (int32_t)random_between(0, CACHES - 1);
    c->t.step.primitive.paged = (ab_paged_params){1 / sqrtf((float)key_width),
                                                  one_in(2) ? AB_GUARD_NONE : AB_GUARD_ALL_NAN_ROWS,
                                                  (int32_t)random_between(0, MASKS - 1),
                                                  key_cache,
                                                  (key_cache + 1) % CACHES,
                                                  kv_heads,
                                                  value_width,
                                                  !one_in(3)};
    return c;
}

// The table has a slot to itself, in which it can grow.
enum { TABLE_SLOT = AB_SLOT_FIRST_IO + AB_PAGED_TABLE };

static void *in_table(const paged_case *c, int64_t offset) {
    return c->t.memory.bytes[TABLE_SLOT] + c->t.step.inputs[AB_PAGED_TABLE].offset + offset;
}

static int64_t grow_table(paged_case *c, size_t bytes) {
    return (int64_t)(image_reserve(&c->t.memory, TABLE_SLOT, bytes, 0) -
                     c->t.step.inputs[AB_PAGED_TABLE].offset);
}

static void write_mask(paged_case *c, sequence *s, masking how, ab_paged_token *token) {
    int64_t all = key_count(c, s);
    token->end_key = c->appends ? s->stored + token->rank + 1 : s->stored;
    token->first_key = how == WINDOWED ? (int32_t)random_between(0, token->end_key - 1) : 0;
    token->addend_stride = how == ADDED_BY_HEAD ? token->end_key : 0;
    token->addends = how < ADDED ? 0 : grow_table(c, (size_t)(c->heads * token->end_key) * sizeof(float));
    float *addends = in_table(c, token->addends);
    for (int64_t i = 0; token->addends && i < c->heads * token->end_key; i++)
        addends[i] = i % token->end_key > 0 && one_in(8) ? -INFINITY : (float)random_real(-3, 3);
    for (int64_t head = 0; head < c->heads; head++) {
        float *row = (float *)element_at(&s->gathered, &s->plain.inputs[AB_ATTENTION_MASK],
                                         (head * s->count + token->rank) * all);
        for (int64_t key = 0; key < all; key++)
            row[key] = key < token->first_key || key >= token->end_key ? -INFINITY
                       : token->addends ? addends[head * token->addend_stride + key]
                                        : 0;
    }
}

static void write_sequence(paged_case *c, sequence *s) {
    int64_t page_count = ab_ceil_div(key_count(c, s), s->page_rows);
    ab_paged_token token = {.stored = s->stored,
                            .count = s->count,
                            .page_shift = s->page_shift,
                            .page_rows = s->page_rows,
                            .pages = grow_table(c, page_count * sizeof(uint64_t))};
    token.caches = grow_table(c, CACHES * sizeof(uint64_t));
    for (int64_t i = 0; i < page_count; i++)
        ((uint64_t *)in_table(c, token.pages))[i] =
            (driver_info.unified_memory ? (uintptr_t)c->resident.host : c->resident.handle) + s->pages[i];
    for (int i = 0; i < CACHES; i++)
        ((uint64_t *)in_table(c, token.caches))[i] = s->caches[i];
    masking how = (masking)random_between(0, MASKING_COUNT - 1);
    for (; token.rank < s->count; token.rank++) {
        write_mask(c, s, how, &token);
        ((ab_paged_token *)in_table(c, sizeof(ab_page_table)))[c->t.step.primitive.paged.mask * c->tokens +
                                                               s->first_token + token.rank] = token;
    }
}

static void write_table(paged_case *c) {
    size_t bytes = sizeof(ab_page_table) + MASKS * c->tokens * sizeof(ab_paged_token);
    c->t.step.inputs[AB_PAGED_TABLE] =
        image_add(&c->t.memory, TABLE_SLOT, SHAPE(AB_UINT8, (int64_t)bytes), 0);
    memset(in_table(c, 0), 0, bytes);
    for (int i = 0; i < c->count; i++)
        write_sequence(c, &c->sequences[i]);
}

// Puts a step before the attention that makes this input by RoPE. `tables` are [tokens, 2, half a head].
static void rotate(paged_case *c, int input, const ab_operand *tables) {
    ab_operand *given = &c->t.step.inputs[input], x = *given;
    int64_t half = c->widths[KEYS] / 2;
    x.layout = (ab_layout){x.layout.dtype,
                           4,
                           {c->tokens, x.layout.dims[1], 2, half},
                           {x.layout.strides[0], x.layout.strides[1], half, 1}};
    ab_step *step = &c->steps[c->step_count++];
    *step = (ab_step){.primitive.kind = AB_ELEMENTWISE, .inputs = {x, tables[0], x, tables[1]}};
    step->inputs[2].offset += half * ab_dtype_size(c->t.dtype);
    step->inputs[2].layout.strides[2] = -half;
    step->inputs[1].layout = step->inputs[3].layout =
        (ab_layout){x.layout.dtype, 4, {c->tokens, x.layout.dims[1], 2, half}, {2 * half, 0, half, 1}};
    ab_expression *program = &step->primitive.expression;
    int terms[2];
    for (int i = 0; i < 2; i++) {
        int a = emit_leaf(program, AB_OP_INPUT, c->t.dtype, 2L * i),
            b = emit_leaf(program, AB_OP_INPUT, c->t.dtype, 2L * i + 1);
        terms[i] = one_in(2) ? emit(program, AB_OP_MUL, c->t.dtype, a, b, 0)
                             : emit(program, AB_OP_MUL, c->t.dtype, b, a, 0);
    }
    emit(program, AB_OP_ADD, c->t.dtype, terms[0], terms[1], 0);
    step->output = *given =
        image_add(&c->t.memory, AB_SLOT_ARENA, ab_layout_dense(c->t.dtype, 3, given->layout.dims), 0);
    step->output.layout = ab_layout_dense(c->t.dtype, 4, x.layout.dims);
}

static void add_operands(paged_case *c, bool rotates) {
    trial *t = &c->t;
    int64_t kv_heads = t->step.primitive.paged.kv_heads;
    t->unaligned &= !rotates;
    style how = rotates || one_in(2) ? DENSE : PADDED_ROWS;
    trial_input(t, AB_PAGED_Q, restyle(SHAPE(t->dtype, c->tokens, c->heads, c->widths[KEYS]), how), -2, 2);
    for (int which = KEYS; c->appends && which <= VALUES; which++)
        trial_input(t, AB_PAGED_K + which,
                    restyle(SHAPE(t->dtype, c->tokens, kv_heads, c->widths[which]), how), -2, 2);
    if (rotates) {
        ab_operand tables[2];
        for (int i = 0; i < 2; i++) {
            tables[i] = image_add(&t->memory, AB_SLOT_ARENA, SHAPE(t->dtype, c->tokens, c->widths[KEYS]), 0);
            fill_between(&t->memory, &tables[i], -1, 1);
        }
        rotate(c, AB_PAGED_Q, tables);
        rotate(c, AB_PAGED_K, tables);
    }
    t->step.output =
        image_add(&t->memory, SLOT_OUTPUT, SHAPE(t->dtype, c->tokens, c->heads, c->widths[VALUES]), 0);
    write_table(c);
    c->steps[c->step_count++] = t->step;
}

static void move_heap(const paged_case *c, const ab_buffer *from, const ab_buffer *to) {
    ab_backend_stream *stream = stream_new();
    assert_ok(
        stream_copy(stream, ab_buffer_place(from, 0), ab_buffer_place(to, 0), c->heap.sizes[AB_SLOT_ARENA]));
    assert_ok(stream_drain(stream));
    backend->stream_destroy(driver, stream);
}

// Starts from the heap in `before`, and leaves the heap that results in the staging buffer.
static image launch(paged_case *c, const image *before, way how) {
    job work;
    require(job_create(c->steps, c->step_count, c->t.options, &work), "a supported step was refused");
    memcpy(c->staging.host, before->bytes[AB_SLOT_ARENA], before->sizes[AB_SLOT_ARENA]);
    move_heap(c, &c->staging, &c->resident);
    image after = job_run(&work, &c->t.memory, how);
    move_heap(c, &c->resident, &c->staging);
    job_destroy(&work);
    return after;
}

static void gather_operand(const paged_case *c, const image *memory, sequence *s, int input, int plain_input,
                           int64_t first_row) {
    const ab_operand *from = &c->t.step.inputs[input];
    int64_t each = ab_layout_elements(&from->layout) / c->tokens;
    for (int64_t i = 0; i < s->count * each; i++)
        memcpy(element_at(&s->gathered, &s->plain.inputs[plain_input], first_row * each + i),
               element_at(memory, from, s->first_token * each + i), ab_dtype_size(c->t.dtype));
}

// Takes the new rows from `memory`, in which any RoPE has been computed by itself.
static void expect_from(paged_case *c, const image *memory) {
    for (sequence *s = c->sequences; s < c->sequences + c->count; s++) {
        gather_operand(c, memory, s, AB_PAGED_Q, AB_ATTENTION_Q, 0);
        for (int which = KEYS; c->appends && which <= VALUES; which++)
            gather_operand(c, memory, s, AB_PAGED_K + which, AB_ATTENTION_K + which, s->stored);
        scatter_rows(c, s, s->stored, key_count(c, s));
        s->plain.output = c->t.step.output;
        s->plain.output.layout = SHAPE(c->t.dtype, 1, s->count, c->heads, c->widths[VALUES]);
        s->plain.output.offset += s->first_token * c->heads * c->widths[VALUES] * ab_dtype_size(c->t.dtype);
    }
}

static void check_results(const paged_case *c, const image *after) {
    for (const sequence *s = c->sequences; s < c->sequences + c->count; s++) {
        verdict result = judge(&s->plain, false, &s->gathered, after);
        if (!result.accepted)
            case_fail("%d tokens after %d keys: %s", s->count, s->stored, result.complaint);
    }
    int64_t each = c->heads * c->widths[VALUES], nonzero = 0;
    for (int64_t i = c->used_tokens * each; i < c->tokens * each; i++)
        nonzero += element_bits(c->t.dtype, element_at(after, &c->t.step.output, i)) != 0;
    EXPECT(nonzero == 0);
    EXPECT(memcmp(c->staging.host, c->heap.bytes[AB_SLOT_ARENA], c->heap.sizes[AB_SLOT_ARENA]) == 0);
    EXPECT(memcmp(after->bytes[TABLE_SLOT], c->t.memory.bytes[TABLE_SLOT], c->t.memory.sizes[TABLE_SLOT]) ==
           0);
}

static void run_twice(paged_case *c) {
    image before = image_clone(&c->heap), after = launch(c, &before, PLAINLY);
    expect_from(c, &after);
    check_results(c, &after);
    for (size_t i = 0; i < c->step_count; i++) // this lets a back end fuse the steps
        c->steps[i].lifetime = c->step_count - 1 - i;
    after = launch(c, &before, BY_EXECUTABLE);
    check_results(c, &after);
    image_free(&before);
}

static void case_check(paged_case *c, bool rotates) {
    const ab_paged_params *params = &c->t.step.primitive.paged;
    char description[160];
    c->tokens = c->used_tokens + (one_in(3) ? random_between(1, 3) : 0);
    snprintf(description, sizeof description, "paged attention: %d tokens, %d/%d heads of %d and %d%s%s",
             (int)c->tokens, (int)c->heads, params->kv_heads, (int)c->widths[KEYS], params->value_width,
             rotates ? ", RoPE" : "", c->appends ? "" : ", reading only");
    case_begin(c->t.dtype, description);
    c->resident = buffer_new(AB_MEMORY_DEVICE, c->heap.sizes[AB_SLOT_ARENA]);
    c->staging = buffer_new(AB_MEMORY_PINNED, c->heap.sizes[AB_SLOT_ARENA]);
    add_operands(c, rotates);
    run_twice(c);
    case_end();
    backend->buffer_destroy(driver, AB_MEMORY_DEVICE, &c->resident);
    backend->buffer_destroy(driver, AB_MEMORY_PINNED, &c->staging);
    for (int i = 0; i < c->count; i++) {
        free(c->sequences[i].pages);
        image_free(&c->sequences[i].gathered);
    }
    image_free(&c->heap);
    image_free(&c->t.memory);
    free(c);
}

static const int32_t widths[] = {64, 64, 128, 32, 80, 96, 8, 256, 20, 1};

static void check_shapes(ab_dtype dtype, int round) {
    static const int64_t groups[] = {1, 1, 3, 4, 7, 17};
    int32_t width = widths[round % AB_COUNT_OF(widths)];
    int64_t group = ANY_OF(groups);
    paged_case *c = case_new(dtype, (int32_t)random_between(1, group > 4 ? 1 : 3), group, width,
                             one_in(4) ? ANY_OF(widths) : width);
    for (int64_t left = random_between(1, MOST_SEQUENCES / 2); left > 0; left--)
        add_sequence(c, (int32_t)random_edge(129) - 1,
                     one_in(2) ? 1 : (int32_t)random_edge(group > 4 ? 3 : 17));
    case_check(c, false);
}

static void paged_shapes(void) {
    for_each_type(AB_PAGED_ATTENTION, 30, check_shapes);
}

// Several blocks or tasks share these keys.
static void check_long(ab_dtype dtype, int round) {
    paged_case *c = case_new(dtype, 1 + round % 2, 2, widths[round], widths[round]);
    add_sequence(c, (int32_t)random_between(1100, 3000), round < 2 ? 1 : 3);
    if (round > 0)
        add_sequence(c, (int32_t)random_between(0, 600), 1);
    case_check(c, false);
}

static void paged_long(void) {
    for_each_type(AB_PAGED_ATTENTION, 3, check_long);
}

static void check_rotated(ab_dtype dtype, int round) {
    paged_case *c = case_new(dtype, 2, 3, widths[round], widths[round]);
    c->appends = true;
    for (int64_t left = random_between(1, MOST_SEQUENCES / 2); left > 0; left--)
        add_sequence(c, (int32_t)random_edge(65) - 1, one_in(2) ? 1 : (int32_t)random_edge(17));
    case_check(c, true);
}

static void paged_after_rope(void) {
    for_each_type(AB_PAGED_ATTENTION, 6, check_rotated);
}

const test paged_tests[] = {TEST(paged_shapes), TEST(paged_long), TEST(paged_after_rope), {0}};
