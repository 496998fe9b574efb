// Paged attention. A task takes a few neighbouring tokens of one sequence, with all the heads that share a KV
// head, through a part of their keys. A second stage joins the parts, which let even a single token use many
// cores.
//
// The keys are cut into blocks at fixed positions, and the blocks are dealt to the parts in turn. So a
// token's sums have one order, whatever shares its launch.
#include "backends/cpu/kernels/gemm.h"
#include "backends/cpu/kernels/online_softmax.h"
#include "primitives/page_table.h"

enum { KEY_BLOCK = 64, PARTS = 4, MOST_ROWS = 8 * AB_TILE_ROWS };
enum { PART_HEADER = sizeof(ab_online_softmax) / sizeof(float) }; // before a part's sums

typedef struct paged_plan {
    const ab_simd *simd;
    ab_paged_params params;
    ab_layout q, added[2]; // the new keys and values
    int64_t tokens, heads, widths[2];
    // A task has up to `task_heads` of the `group` heads that share a KV head, for up to `task_tokens`
    // tokens.
    int64_t group, task_heads, task_tokens, tasks_per_group;
} paged_plan;

enum { KEYS, VALUES };

// Where one head's keys, or its values, lie for one sequence.
typedef struct cache_rows {
    const uint64_t *pages;
    uint64_t offset; // in bytes from a page's address
    int64_t stride, width, page_shift, stored;
    const float *added; // the sequence's first token's
    int64_t added_stride;
} cache_rows;

typedef struct paged_task {
    float scores[MOST_ROWS][KEY_BLOCK], sums[MOST_ROWS][AB_MAX_PAGED_WIDTH];
    float packed[KEY_BLOCK * AB_MAX_PAGED_WIDTH];
    const float *queries[MOST_ROWS], *weights[MOST_ROWS];
    ab_online_softmax softmax[MOST_ROWS];
    const ab_paged_token *tokens; // the task's own
    int64_t first_token, token_count, first_head, head_count;
    cache_rows caches[2];
} paged_task;
_Static_assert(sizeof(paged_task) <= AB_WORKSPACE_BYTES, "a task lives in the workspace");

static const void *in_table(const ab_call *call, int64_t offset) {
    return (const char *)call->inputs[AB_PAGED_TABLE] + offset;
}

static const ab_paged_token *token_at(const ab_call *call, int64_t token) {
    const paged_plan *plan = call->plan;
    return (const ab_paged_token *)in_table(call, sizeof(ab_page_table)) + plan->params.mask * plan->tokens +
           token;
}

static cache_rows find_rows(const ab_call *call, const paged_task *task, int which) {
    const paged_plan *plan = call->plan;
    const ab_paged_params *params = &plan->params;
    const ab_paged_token *token = task->tokens;
    const ab_layout *added = &plan->added[which];
    const uint64_t *caches = in_table(call, token->caches);
    int64_t width = plan->widths[which], head = task->first_head / plan->group;
    int64_t start = head * width * (params->heads_first ? token->page_rows : 1);
    return (cache_rows){.pages = in_table(call, token->pages),
                        .offset = caches[which == KEYS ? params->key_cache : params->value_cache] +
                                  (uint64_t)start * sizeof(float),
                        .stride = params->heads_first ? width : width * params->kv_heads,
                        .width = width,
                        .page_shift = token->page_shift,
                        .stored = token->stored,
                        .added = ab_optional_at(call->inputs[AB_PAGED_K + which],
                                                (task->first_token - token->rank) * added->strides[0] +
                                                    head * added->strides[1]),
                        .added_stride = added->strides[0]};
}

static float *row_in_cache(const cache_rows *rows, int64_t key) {
    int64_t page = key >> rows->page_shift;
    return (float *)(uintptr_t)(rows->pages[page] + rows->offset) +
           (key - (page << rows->page_shift)) * rows->stride;
}

// The rows from `first` on that lie evenly apart, as far as `end`.
static ab_matrix run_of_rows(const cache_rows *rows, int64_t first, int64_t end) {
    if (first >= rows->stored)
        return (ab_matrix){rows->added + (first - rows->stored) * rows->added_stride,
                           end - first,
                           rows->width,
                           {rows->added_stride, 1}};
    int64_t page_end = ((first >> rows->page_shift) + 1) << rows->page_shift;
    return (ab_matrix){row_in_cache(rows, first),
                       ab_min(ab_min(end, rows->stored), page_end) - first,
                       rows->width,
                       {rows->stride, 1}};
}

static void append(const paged_task *task, const cache_rows *rows) {
    for (int64_t rank = task->tokens->rank; rank < task->tokens->rank + task->token_count; rank++)
        memcpy(row_in_cache(rows, rows->stored + rank), rows->added + rank * rows->added_stride,
               (size_t)rows->width * sizeof(float));
}

// Packs K' for the whole block, with zeros for the keys outside `keys`.
static void pack_keys(const ab_simd *simd, paged_task *task, int64_t block, ab_span keys) {
    const cache_rows *rows = &task->caches[KEYS];
    int64_t panel = simd->panel_width, end = keys.first + keys.count;
    if (keys.count < KEY_BLOCK)
        memset(task->packed, 0, (size_t)(KEY_BLOCK * rows->width) * sizeof(float));
    for (int64_t first = keys.first, count; first < end; first += count) {
        int64_t column = (first - block) % panel;
        ab_matrix run = run_of_rows(rows, first, ab_min(end, first + panel - column));
        count = run.rows;
        ab_copy_matrix(sizeof(float), run.columns, count, run.data, (ab_matrix_strides){1, run.strides.row},
                       task->packed + (first - block - column) * rows->width + column,
                       (ab_matrix_strides){panel, 1});
    }
}

static void multiply(const ab_simd *simd, const ab_gemm *gemm) {
    ab_gemm_run(simd, gemm, (ab_span){0, ab_ceil_div(gemm->columns, simd->panel_width)});
}

static void mask_row(const ab_call *call, const ab_paged_token *token, int64_t head, int64_t block,
                     float *scores) {
    int64_t first = ab_min(ab_max(token->first_key - block, 0), KEY_BLOCK),
            end = ab_max(ab_min(token->end_key - block, KEY_BLOCK), first);
    const float *addends = (const float *)in_table(call, token->addends) + head * token->addend_stride;
    for (int64_t i = first; token->addends && i < end; i++)
        scores[i] += addends[block + i - token->first_key];
    for (int64_t i = 0; i < first; i++)
        scores[i] = -INFINITY;
    for (int64_t i = end; i < KEY_BLOCK; i++)
        scores[i] = -INFINITY;
}

static void weigh_block(const ab_call *call, paged_task *task, int64_t block, ab_span keys) {
    const paged_plan *plan = call->plan;
    const ab_simd *simd = plan->simd;
    int64_t rows = task->token_count * task->head_count, depth = plan->widths[KEYS];
    pack_keys(simd, task, block, keys);
    multiply(simd,
             &(ab_gemm){task->queries, rows, 1, depth, task->packed, .depth = depth, .columns = KEY_BLOCK,
                        .c = task->scores[0], .c_stride = KEY_BLOCK, .epilogue.scale = plan->params.scale});
    for (int64_t row = 0; row < rows; row++) {
        ab_online_softmax *softmax = &task->softmax[row];
        float *scores = task->scores[row];
        mask_row(call, &task->tokens[row / task->head_count], task->first_head + row % task->head_count,
                 block, scores);
        ab_softmax_raise(simd, softmax, simd->peak(scores, KEY_BLOCK, softmax->peak), task->sums[row],
                         plan->widths[VALUES]);
        ab_softmax_weigh(simd, softmax, plan->params.guard, scores, KEY_BLOCK);
        task->weights[row] = scores + (keys.first - block);
    }
}

// Rows that are a whole number of vectors are read where they lie.
static void add_values(const paged_plan *plan, paged_task *task, ab_span keys) {
    const ab_simd *simd = plan->simd;
    const cache_rows *rows = &task->caches[VALUES];
    const int64_t end = keys.first + keys.count;
    ab_gemm gemm = {task->weights,
                    task->token_count * task->head_count,
                    1,
                    .columns = rows->width,
                    .c = task->sums[0],
                    .c_stride = AB_MAX_PAGED_WIDTH,
                    .accumulates = true,
                    .epilogue.scale = 1};
    for (int64_t first = keys.first; first < end; first += gemm.depth) {
        ab_matrix run = run_of_rows(rows, first, end);
        gemm.depth = gemm.segment_depth = run.rows;
        gemm.b_stride = rows->width % simd->lanes == 0 ? run.strides.row : 0;
        gemm.b = gemm.b_stride ? run.data : task->packed;
        if (!gemm.b_stride)
            ab_pack_rows(simd, &run, 0, run.rows, (ab_span){0, ab_ceil_div(rows->width, simd->panel_width)},
                         task->packed);
        multiply(simd, &gemm);
        for (int64_t row = 0; row < gemm.rows; row++)
            task->weights[row] += run.rows;
    }
}

// Returns the keys that any of the task's tokens sees.
static ab_span begin_rows(const ab_call *call, paged_task *task) {
    const paged_plan *plan = call->plan;
    int64_t first = INT32_MAX, end = 0;
    for (int64_t token = 0, row = 0; token < task->token_count; token++) {
        first = ab_min(first, task->tokens[token].first_key);
        end = ab_max(end, task->tokens[token].end_key);
        for (int64_t head = task->first_head; head < task->first_head + task->head_count; head++, row++) {
            task->queries[row] = (const float *)call->inputs[AB_PAGED_Q] +
                                 (task->first_token + token) * plan->q.strides[0] + head * plan->q.strides[1];
            task->softmax[row] = (ab_online_softmax){-INFINITY, 0};
            memset(task->sums[row], 0, (size_t)plan->widths[VALUES] * sizeof(float));
        }
    }
    return (ab_span){first, end - first};
}

// Each token and head has PARTS of these, which are a header and then the sums.
static int64_t part_offset(const paged_plan *plan, int64_t token, int64_t head, int64_t part) {
    return ((token * plan->heads + head) * PARTS + part) * (PART_HEADER + plan->widths[VALUES]);
}

static void store_part(const ab_call *call, const paged_task *task, int64_t part) {
    const paged_plan *plan = call->plan;
    for (int64_t row = 0; row < task->token_count * task->head_count; row++) {
        float *to = (float *)call->output + part_offset(plan, task->first_token + row / task->head_count,
                                                        task->first_head + row % task->head_count, part);
        memcpy(to, &task->softmax[row], sizeof *task->softmax);
        memcpy(to + PART_HEADER, task->sums[row], (size_t)plan->widths[VALUES] * sizeof(float));
    }
}

// There is a task for every token, and those leave at once that are not the first of their few. Tokens come
// last in the numbering, so that each thread's share has early tokens and late ones.
static void attend_task(const ab_call *call, int64_t number, void *workspace) {
    const paged_plan *plan = call->plan;
    paged_task *task = workspace;
    int64_t part = number / plan->tokens % PARTS, heads = number / plan->tokens / PARTS;
    task->first_token = number % plan->tokens;
    task->tokens = token_at(call, task->first_token);
    if (task->tokens->count == 0 || task->tokens->rank % plan->task_tokens != 0)
        return;
    ab_span own = ab_piece(plan->group, plan->task_heads, heads % plan->tasks_per_group);
    task->first_head = heads / plan->tasks_per_group * plan->group + own.first;
    task->head_count = own.count;
    task->token_count = ab_min(plan->task_tokens, task->tokens->count - task->tokens->rank);
    for (int which = KEYS; which <= VALUES; which++) {
        task->caches[which] = find_rows(call, task, which);
        if (task->caches[which].added && part == 0 && own.first == 0)
            append(task, &task->caches[which]);
    }
    ab_span all = begin_rows(call, task);
    int64_t end = all.first + all.count, round = (int64_t)PARTS * KEY_BLOCK;
    for (int64_t block = all.first / round * round + part * KEY_BLOCK; block < end; block += round) {
        int64_t first = ab_max(block, all.first);
        ab_span keys = {first, ab_min(block + KEY_BLOCK, end) - first};
        if (keys.count <= 0)
            continue;
        weigh_block(call, task, block, keys);
        add_values(plan, task, keys);
    }
    store_part(call, task, part);
}

static void join_parts(const paged_plan *plan, const float *parts, int64_t key_count, float *output) {
    int64_t width = plan->widths[VALUES];
    ab_online_softmax all = {-INFINITY, 0}, own[PARTS];
    for (int part = 0; part < PARTS; part++) {
        memcpy(&own[part], parts + part_offset(plan, 0, 0, part), sizeof *own);
        all.peak = own[part].peak > all.peak ? own[part].peak : all.peak;
    }
    for (int part = 0; part < PARTS; part++) {
        const float *sums = parts + part_offset(plan, 0, 0, part) + PART_HEADER;
        float factor = own[part].peak == all.peak ? 1 : expf(own[part].peak - all.peak);
        all.total += own[part].total * factor;
        for (int64_t i = 0; i < width; i++)
            output[i] += sums[i] * factor;
    }
    plan->simd->rescale(output, width, 0, ab_softmax_normalizer(&all, plan->params.guard, key_count), 0,
                        output);
}

static void join_task(const ab_call *call, int64_t token, void *workspace) {
    (void)workspace;
    const paged_plan *plan = call->plan;
    const ab_paged_token *own = token_at(call, token);
    int64_t width = plan->widths[VALUES];
    float *output = memset((float *)call->output + token * plan->heads * width, 0,
                           (size_t)(plan->heads * width) * sizeof(float));
    for (int64_t head = 0; own->count > 0 && head < plan->heads; head++)
        join_parts(plan, (const float *)call->inputs[0] + part_offset(plan, token, head, 0),
                   own->end_key - own->first_key, output + head * width);
}

ab_status ab_plan_paged_attention(ab_planner *planner, const ab_step *step) {
    const ab_layout *q = &step->inputs[AB_PAGED_Q].layout;
    paged_plan plan = {planner->target.simd,
                       step->primitive.paged,
                       *q,
                       {step->inputs[AB_PAGED_K].layout, step->inputs[AB_PAGED_V].layout},
                       .tokens = q->dims[0],
                       .heads = q->dims[1],
                       .widths = {q->dims[2], step->primitive.paged.value_width},
                       .group = q->dims[1] / step->primitive.paged.kv_heads};
    plan.task_heads = ab_min(plan.group, MOST_ROWS);
    plan.task_tokens = MOST_ROWS / plan.task_heads;
    plan.tasks_per_group = ab_ceil_div(plan.group, plan.task_heads);
    ab_step attend = *step, join = *step;
    AB_TRY(
        ab_planner_scratch(planner, 1, (int64_t[]){part_offset(&plan, plan.tokens, 0, 0)}, &attend.output));
    join.inputs[0] = attend.output;
    AB_TRY(ab_planner_add(planner, &attend, attend_task,
                          plan.params.kv_heads * plan.tasks_per_group * PARTS * plan.tokens, &plan,
                          sizeof plan));
    return ab_planner_add(planner, &join, join_task, plan.tokens, &plan, sizeof plan);
}
