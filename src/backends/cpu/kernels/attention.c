// Fused attention. Two stages pack K' and V; then each task takes a block of one head's queries through the
// keys a block at a time, rescaling its sums whenever a row's greatest score rises. Only one block of scores
// ever exists. With only a few queries, as in decoding, K and V are used once and a task reads them in place.
// Keys that the mask hides from a whole block of queries are skipped, if that provably changes nothing.
//
// In varlen attention each sequence has packed matrices and blocks of its own, which are those of its lone
// run.
//
// With bfloat16 factors, K' and V are packed in that type, and both products run on dot-product instructions.
#include <math.h>
#include <string.h>

#include "backends/cpu/kernels/attention_mask.h"
#include "backends/cpu/kernels/bfloat16_gemm.h"
#include "backends/cpu/kernels/gemm.h"
#include "backends/cpu/kernels/online_softmax.h"

// The key block sets where sums are rescaled, so it must never depend on the batch or the cores.
enum { QUERY_BLOCK = 8 * AB_TILE_ROWS, KEY_BLOCK = 256 };
enum { FEW_QUERIES = AB_TILE_ROWS, MOST_DEPTH_IN_PLACE = 512 };
enum { SCORE_STRIDE = KEY_BLOCK + 16 }; // not a power of 2, which would crowd the rows into a few cache sets

typedef struct attention_plan {
    const ab_simd *simd;
    const ab_dots *dots;                           // NULL for float32
    ab_layout q, keys, values, mask, keep, output; // each with the batch and the head first
    ab_layout packed;                              // if `packs_by_sequence`; see find_matrices
    ab_score_dims dims;
    int64_t most_rows;    // of a block
    int64_t key_unit;     // a packed sequence has room for a multiple of so many keys
    int64_t query_blocks; // of one head: in a sequence, or with query offsets in all of them
    int64_t group_size;   // how many heads share one of K's and V's
    bool packs_by_sequence, has_keys_in_place, has_values_in_place;
    ab_attention_params params;
} attention_plan;

typedef struct query_block {
    float scores[QUERY_BLOCK][SCORE_STRIDE], mask[QUERY_BLOCK][SCORE_STRIDE];
    uint8_t keep[QUERY_BLOCK][SCORE_STRIDE];
    float panel[MOST_DEPTH_IN_PLACE * AB_MAX_PANEL_WIDTH]; // of K', if the keys are read in place
    ab_bfloat16_memory narrow;
    ab_online_softmax softmax[QUERY_BLOCK];
    float next_peaks[QUERY_BLOCK];
    const float *queries[QUERY_BLOCK], *weights[QUERY_BLOCK];
    int64_t sequence, head, key_count;
    ab_span rows;               // within the sequence
    const float *keys, *values; // packed, unless the plan has them in place
    float *output;
} query_block;
_Static_assert(QUERY_BLOCK == (int)AB_MOST_DOT_ROWS && KEY_BLOCK <= (int)AB_MOST_BFLOAT16_DEPTH,
               "a block suits both GEMMs");
_Static_assert(sizeof(query_block) <= AB_WORKSPACE_BYTES, "a block lives in the workspace");

static int64_t offset_of(const ab_layout *layout, int64_t sequence, int64_t head, int64_t row) {
    return sequence * layout->strides[0] + head * layout->strides[1] + row * layout->strides[2];
}

// Numbers the blocks of `size` tokens in a packed batch, where each sequence begins a new one. Allowing every
// sequence one partial block saves a prefix sum, and leaves at most one of its numbers unused.
static int64_t first_block(const int32_t *offsets, int64_t sequence, int64_t size) {
    return offsets[sequence] / size + sequence;
}

static int64_t most_blocks(int64_t tokens, int64_t sequences, int64_t size) {
    return sequences > 0 ? tokens / size + sequences : 0;
}

// Where one head of one sequence has its packed K' and V.
typedef struct matrix_offsets {
    int64_t keys, values;
} matrix_offsets;

static int64_t count_keys(const ab_call *call, int64_t sequence) {
    const int32_t *offsets = call->inputs[AB_ATTENTION_KEY_OFFSETS];
    return offsets ? ab_sequence(offsets, sequence).count : ((const attention_plan *)call->plan)->dims.keys;
}

// Packed by sequence, K' and V are one tensor [H, padded keys, padded D + padded E]. A sequence's part of a
// head holds its packed K', and then its packed V.
static matrix_offsets find_matrices(const ab_call *call, int64_t sequence, int64_t head) {
    const attention_plan *plan = call->plan;
    const int32_t *offsets = call->inputs[AB_ATTENTION_KEY_OFFSETS];
    const int64_t unit = plan->key_unit, keys = ab_round_up(count_keys(call, sequence), unit);
    const int64_t first_key = offsets ? first_block(offsets, sequence, unit) * unit : sequence * keys;
    const int64_t start = head * plan->packed.strides[0] + first_key * plan->packed.strides[1];
    return (matrix_offsets){start, start + keys * ab_round_up(plan->q.dims[3], plan->simd->lanes)};
}

static void pack_matrix(const ab_simd *simd, ab_matrix source, float *packed) {
    ab_pack_rows(simd, &source, 0, source.rows, (ab_span){0, ab_ceil_div(source.columns, simd->panel_width)},
                 packed);
}

static void sequence_packing_task(const ab_call *call, int64_t task, void *workspace) {
    const attention_plan *plan = call->plan;
    const ab_layout *k = &plan->keys, *v = &plan->values;
    const int32_t *offsets = call->inputs[AB_ATTENTION_KEY_OFFSETS];
    const int64_t head = task / plan->dims.sequences, sequence = task % plan->dims.sequences;
    const int64_t count = count_keys(call, sequence), batch = offsets ? 0 : sequence,
                  first = offsets ? offsets[sequence] : 0;
    if (count == 0)
        return;
    const ab_matrix keys = {ab_optional_at(call->inputs[AB_ATTENTION_K], offset_of(k, batch, head, first)),
                            k->dims[3],
                            count,
                            {1, k->strides[2]}};
    const ab_matrix values = {ab_optional_at(call->inputs[AB_ATTENTION_V], offset_of(v, batch, head, first)),
                              count,
                              v->dims[3],
                              {v->strides[2], 1}};
    const matrix_offsets to = find_matrices(call, sequence, head);
    const ab_dots *dots = plan->dots;
    float *packed = call->output;
    if (dots) {
        ab_bfloat16_pack_columns(dots, &keys, workspace, packed + to.keys);
        ab_bfloat16_pack_rows(dots, &values, packed + to.values);
    } else {
        pack_matrix(plan->simd, keys, packed + to.keys);
        pack_matrix(plan->simd, values, packed + to.values);
    }
}

static void multiply(const attention_plan *plan, query_block *block, const ab_gemm *gemm) {
    if (plan->dots)
        ab_bfloat16_gemm_run(plan->simd, plan->dots, gemm, &block->narrow);
    else
        ab_gemm_run(plan->simd, gemm, (ab_span){0, ab_ceil_div(gemm->columns, plan->simd->panel_width)});
}

// The part of a mask that a block of scores meets, with dense rows.
typedef struct mask_tile {
    const void *first;
    int64_t row_stride; // in elements
} mask_tile;

static mask_tile read_mask(const ab_layout *layout, const char *mask, const query_block *block, ab_span keys,
                           void *buffer) {
    size_t size = ab_dtype_size(layout->dtype);
    mask += (offset_of(layout, block->sequence, block->head, block->rows.first) +
             keys.first * layout->strides[3]) *
            (int64_t)size;
    if (ab_layout_has_dense_rows(layout))
        return (mask_tile){mask, layout->strides[2]};
    ab_copy_matrix(size, block->rows.count, keys.count, mask,
                   (ab_matrix_strides){layout->strides[2], layout->strides[3]}, buffer,
                   (ab_matrix_strides){SCORE_STRIDE, 1});
    return (mask_tile){buffer, SCORE_STRIDE};
}

static void replace_scores(const ab_call *call, query_block *block, ab_span keys, const ab_epilogue *masked) {
    const attention_plan *plan = call->plan;
    mask_tile keep = read_mask(&plan->keep, call->inputs[AB_ATTENTION_KEEP], block, keys, block->keep);
    for (int64_t i = 0; i < block->rows.count; i++)
        plan->simd->fill_masked((const uint8_t *)keep.first + i * keep.row_stride, plan->params.fill,
                                ab_optional_at(masked->residual, i * masked->residual_stride), keys.count,
                                block->scores[i]);
}

// Transposes a few panels of keys at a time, and multiplies by them while they are in the first-level cache.
static void score_in_place(const attention_plan *plan, query_block *block, ab_span keys,
                           const ab_gemm *whole) {
    int64_t stride = plan->keys.strides[2];
    for (int64_t done = 0; done < keys.count; done += AB_MAX_PANEL_WIDTH) {
        ab_gemm part = *whole;
        part.columns = ab_min(keys.count - done, AB_MAX_PANEL_WIDTH);
        part.b = block->panel;
        part.c += done;
        part.epilogue.residual = ab_optional_at(part.epilogue.residual, done);
        pack_matrix(plan->simd,
                    (ab_matrix){ab_optional_at(block->keys, (keys.first + done) * stride),
                                part.depth,
                                part.columns,
                                {1, stride}},
                    block->panel);
        multiply(plan, block, &part);
    }
}

// The key block is a whole number of panels, so its part of the packed K' is a packed matrix too.
static void score(const ab_call *call, query_block *block, ab_span keys) {
    const attention_plan *plan = call->plan;
    int64_t depth = plan->q.dims[3];
    ab_gemm gemm = {.a = block->queries,
                    .rows = block->rows.count,
                    .segments = 1,
                    .segment_depth = depth,
                    .depth = depth,
                    .columns = keys.count,
                    .c = block->scores[0],
                    .c_stride = SCORE_STRIDE,
                    .epilogue.scale = plan->params.scale};
    if (call->inputs[AB_ATTENTION_MASK]) {
        mask_tile mask = read_mask(&plan->mask, call->inputs[AB_ATTENTION_MASK], block, keys, block->mask);
        gemm.epilogue.residual = mask.first;
        gemm.epilogue.residual_stride = mask.row_stride;
    }
    if (plan->has_keys_in_place) {
        score_in_place(plan, block, keys, &gemm);
    } else {
        gemm.b = ab_optional_at(block->keys,
                                keys.first * (plan->dots ? ab_bfloat16_steps(plan->dots, depth) : depth));
        multiply(plan, block, &gemm);
    }
    if (call->inputs[AB_ATTENTION_KEEP])
        replace_scores(call, block, keys, &gemm.epilogue);
}

// Turns scores into weights relative to each row's peak so far, and brings earlier sums to the same footing.
static void weigh(const attention_plan *plan, query_block *block, ab_span keys) {
    const ab_simd *simd = plan->simd;
    float *peaks = block->next_peaks; // all first, so that their latencies overlap
    for (int64_t i = 0; i < block->rows.count; i++)
        peaks[i] = simd->peak(block->scores[i], keys.count, block->softmax[i].peak);
    for (int64_t i = 0; i < block->rows.count; i++) {
        ab_softmax_raise(simd, &block->softmax[i], peaks[i], block->output + i * plan->output.strides[2],
                         keys.first > 0 ? plan->output.dims[3] : 0);
        ab_softmax_weigh(simd, &block->softmax[i], plan->params.guard, block->scores[i], keys.count);
    }
}

static void gather_values(const ab_call *call, query_block *block, ab_span keys) {
    const attention_plan *plan = call->plan;
    ab_gemm gemm = {.a = block->weights,
                    .rows = block->rows.count,
                    .segments = 1,
                    .segment_depth = keys.count,
                    .b = block->values,
                    .b_stride = plan->has_values_in_place ? plan->values.strides[2] : 0,
                    .depth = block->key_count,
                    .first_depth = keys.first,
                    .columns = plan->output.dims[3],
                    .c = block->output,
                    .c_stride = plan->output.strides[2],
                    .epilogue.scale = 1};
    multiply(plan, block, &gemm);
}

// The rows of a sequence's block number `index`. The blocks are about equal, and those past the last are
// empty.
static ab_span block_rows(const attention_plan *plan, int64_t queries, int64_t index) {
    int64_t blocks = ab_ceil_div(queries, plan->most_rows);
    return index < blocks ? ab_piece(queries, ab_ceil_div(queries, blocks), index) : (ab_span){0};
}

// The sequence of a packed batch that has the block of queries with this number.
static int64_t find_sequence(const attention_plan *plan, const int32_t *offsets, int64_t number) {
    int64_t low = 0, high = plan->dims.sequences;
    while (high - low > 1) {
        int64_t middle = (low + high) / 2;
        *(first_block(offsets, middle, plan->most_rows) <= number ? &low : &high) = middle;
    }
    return low;
}

// With query offsets the tasks go head by head, so that each thread's share has long sequences and short
// ones. It returns false if the task has no queries.
static bool find_queries(const ab_call *call, int64_t task, query_block *block) {
    const attention_plan *plan = call->plan;
    const int32_t *offsets = call->inputs[AB_ATTENTION_QUERY_OFFSETS];
    int64_t outer = task / plan->query_blocks, number = task % plan->query_blocks;
    ab_span tokens = {0, plan->dims.queries};
    block->head = outer % plan->dims.heads;
    block->sequence = outer / plan->dims.heads;
    int64_t batch = block->sequence;
    if (offsets) {
        block->sequence = find_sequence(plan, offsets, number);
        number -= first_block(offsets, block->sequence, plan->most_rows);
        tokens = ab_sequence(offsets, block->sequence);
    }
    block->rows = block_rows(plan, tokens.count, number);
    if (block->rows.count <= 0)
        return false;
    int64_t first = tokens.first + block->rows.first;
    block->output = (float *)call->output + offset_of(&plan->output, batch, block->head, first);
    ab_point_at_rows(
        ab_optional_at(call->inputs[AB_ATTENTION_Q], offset_of(&plan->q, batch, block->head, first)),
        plan->q.strides[2], block->rows.count, block->queries);
    return true;
}

static void find_keys(const ab_call *call, query_block *block) {
    const attention_plan *plan = call->plan;
    int64_t head = block->head / plan->group_size;
    matrix_offsets at = plan->packs_by_sequence
                            ? find_matrices(call, block->sequence, head)
                            : (matrix_offsets){offset_of(&plan->keys, block->sequence, head, 0),
                                               offset_of(&plan->values, block->sequence, head, 0)};
    block->key_count = count_keys(call, block->sequence);
    block->keys = ab_optional_at(call->inputs[AB_ATTENTION_K], at.keys);
    block->values = ab_optional_at(call->inputs[AB_ATTENTION_V], at.values);
}

// Leaves the weighted sums over some keys in the output. The first key is that of a panel.
static void attend(const ab_call *call, query_block *block, ab_span keys) {
    const attention_plan *plan = call->plan;
    for (int64_t i = 0; i < block->rows.count; i++) {
        block->weights[i] = block->scores[i];
        block->softmax[i] = (ab_online_softmax){-INFINITY, 0};
        if (keys.first > 0 || keys.count == 0) // the GEMM clears its sums only at key 0
            memset(block->output + i * plan->output.strides[2], 0, plan->output.dims[3] * sizeof(float));
    }
    for (int64_t first = keys.first, end = first + keys.count; first < end;) {
        ab_span part = {first, ab_min(end - first, KEY_BLOCK - first % KEY_BLOCK)};
        score(call, block, part);
        weigh(plan, block, part);
        gather_values(call, block, part);
        first += part.count;
    }
}

// False if there is no mask that can be read in place.
static bool find_mask(const ab_call *call, const query_block *block, ab_mask_block *found) {
    const attention_plan *plan = call->plan;
    const float *mask = call->inputs[AB_ATTENTION_MASK];
    const uint8_t *keep = call->inputs[AB_ATTENTION_KEEP];
    if ((!mask && !keep) || (mask && !ab_layout_has_dense_rows(&plan->mask)) ||
        (keep && !ab_layout_has_dense_rows(&plan->keep)))
        return false;
    int64_t sequence = block->sequence, head = block->head, row = block->rows.first;
    *found = (ab_mask_block){.simd = plan->simd,
                             .mask = mask ? mask + offset_of(&plan->mask, sequence, head, row) : NULL,
                             .keep = keep ? keep + offset_of(&plan->keep, sequence, head, row) : NULL,
                             .mask_stride = plan->mask.strides[2],
                             .keep_stride = plan->keep.strides[2],
                             .rows = block->rows.count,
                             .keys = block->key_count,
                             .fill = plan->params.fill};
    return true;
}

static float magnitude_of(const attention_plan *plan, const float *packed, int64_t depth, int64_t columns) {
    return plan->dots ? ab_bfloat16_magnitude(plan->dots, packed, depth, columns)
                      : plan->simd->magnitude(packed, ab_packed_elements(plan->simd, depth, columns));
}

// Bounds the size of the block's scores before masking. The bound is infinite if Q, K or V holds a NaN or a
// number large enough to overflow a sum, since either would show through a weight of 0.
static float score_bound(const attention_plan *plan, const query_block *block) {
    const ab_simd *simd = plan->simd;
    const float moderate = 1e15F;
    int64_t depth = plan->q.dims[3];
    float k = magnitude_of(plan, block->keys, depth, block->key_count);
    float v = magnitude_of(plan, block->values, block->key_count, plan->output.dims[3]);
    float q = 0;
    for (int64_t i = 0; i < block->rows.count && q < moderate; i++) {
        float row = simd->magnitude(block->queries[i], depth);
        q = row <= q ? q : row;
    }
    return q < moderate && k < moderate && v < moderate ? fabsf(plan->params.scale) * q * k * (float)depth
                                                        : INFINITY;
}

// Attends to only the keys that the mask leaves visible. That is right if each row then has a score far
// above any that a hidden key could have. If not, as in a row that is masked throughout, it returns false.
static bool attend_to_visible(const ab_call *call, query_block *block) {
    const float gap = 256; // exp(-gap) times a moderate value is 0
    ab_mask_block mask;
    // With few rows, bounding the scores takes as long as computing them.
    if (block->rows.count < FEW_QUERIES || block->key_count == 0 || !find_mask(call, block, &mask) ||
        !ab_mask_hides_a_corner(&mask, -2 * gap))
        return false;
    float reach = score_bound(call->plan, block) + gap;
    ab_span visible = ab_mask_trim(&mask, -2 * reach);
    if (visible.count == block->key_count)
        return false;
    attend(call, block, visible);
    for (int64_t i = 0; i < block->rows.count; i++)
        if (block->softmax[i].peak < -reach)
            return false;
    return true;
}

static void attention_task(const ab_call *call, int64_t task, void *workspace) {
    const attention_plan *plan = call->plan;
    query_block *block = workspace;
    if (!find_queries(call, task, block))
        return;
    find_keys(call, block);
    if (plan->dots && plan->dots->open)
        plan->dots->open();
    if (!attend_to_visible(call, block))
        attend(call, block, (ab_span){0, block->key_count});
    if (plan->dots && plan->dots->close)
        plan->dots->close();
    for (int64_t i = 0; i < block->rows.count; i++) {
        float *sums = block->output + i * plan->output.strides[2],
              factor = ab_softmax_normalizer(&block->softmax[i], plan->params.guard, block->key_count);
        plan->simd->rescale(sums, plan->output.dims[3], 0, factor, 0, sums);
    }
}

// From [B, S, H, D] to [B, H, S, D].
static ab_layout head_first(ab_layout layout) {
    ab_swap_axes(&layout, 1, 2);
    return layout;
}

// These two add the stages that pack K' and V, and make the step name the results.

static ab_status plan_dense_packing(ab_planner *planner, ab_step *step, attention_plan *plan) {
    ab_operand *keys = &step->inputs[AB_ATTENTION_K], *values = &step->inputs[AB_ATTENTION_V];
    keys->layout = plan->keys;
    values->layout = plan->values;
    bool is_used_once = plan->dims.queries < FEW_QUERIES;
    plan->has_keys_in_place = is_used_once && plan->keys.dims[3] <= MOST_DEPTH_IN_PLACE;
    plan->has_values_in_place =
        is_used_once && plan->values.strides[2] != 0 && plan->values.dims[3] % plan->simd->lanes == 0;
    if (!plan->has_keys_in_place) {
        ab_swap_axes(&keys->layout, 2, 3);
        AB_TRY(ab_plan_packing(planner, keys));
    }
    if (!plan->has_values_in_place)
        AB_TRY(ab_plan_packing(planner, values));
    plan->keys = keys->layout;
    plan->values = values->layout;
    return AB_OK;
}

static ab_status plan_packing_by_sequence(ab_planner *planner, ab_step *step, attention_plan *plan) {
    const int64_t lanes = plan->simd->lanes, heads = plan->keys.dims[1], keys = plan->keys.dims[2];
    const int64_t unit = plan->key_unit = plan->dots ? AB_BFLOAT16_DEPTH_UNIT : lanes;
    const int64_t blocks = ab_operand_present(&step->inputs[AB_ATTENTION_KEY_OFFSETS])
                               ? most_blocks(keys, plan->dims.sequences, unit)
                               : plan->dims.sequences * ab_ceil_div(keys, unit);
    int64_t dims[] = {heads, blocks * unit,
                      ab_round_up(plan->keys.dims[3], lanes) + ab_round_up(plan->values.dims[3], lanes)};
    ab_step packing = *step;
    AB_TRY(ab_planner_scratch(planner, 3, dims, &packing.output));
    step->inputs[AB_ATTENTION_K] = step->inputs[AB_ATTENTION_V] = packing.output;
    plan->packed = packing.output.layout;
    return ab_planner_add(planner, &packing, sequence_packing_task, heads * plan->dims.sequences, plan,
                          sizeof *plan);
}

ab_status ab_plan_attention(ab_planner *planner, const ab_step *given) {
    ab_step step = *given;
    attention_plan plan = {.simd = planner->target.simd,
                           .q = head_first(step.inputs[AB_ATTENTION_Q].layout),
                           .keys = head_first(step.inputs[AB_ATTENTION_K].layout),
                           .values = head_first(step.inputs[AB_ATTENTION_V].layout),
                           .mask = step.inputs[AB_ATTENTION_MASK].layout,
                           .keep = step.inputs[AB_ATTENTION_KEEP].layout,
                           .output = head_first(step.output.layout),
                           .dims = ab_score_dims_of(&step),
                           .params = step.primitive.attention};
    plan.group_size = plan.dims.heads / plan.keys.dims[1];
    const bool has_query_offsets = ab_operand_present(&step.inputs[AB_ATTENTION_QUERY_OFFSETS]);
    if (ab_primitive_rounds_to_bfloat16(&step.primitive) && plan.q.dims[3] <= AB_MOST_BFLOAT16_DEPTH)
        plan.dots = ab_isa_bfloat16_dots(planner->target.isa);
    plan.most_rows = plan.dots ? plan.dots->rows : QUERY_BLOCK;
    plan.query_blocks = has_query_offsets ? most_blocks(plan.q.dims[2], plan.dims.sequences, plan.most_rows)
                                          : ab_ceil_div(plan.dims.queries, plan.most_rows);
    plan.packs_by_sequence = plan.dots || ab_operand_present(&step.inputs[AB_ATTENTION_KEY_OFFSETS]);
    if (plan.packs_by_sequence)
        AB_TRY(plan_packing_by_sequence(planner, &step, &plan));
    else
        AB_TRY(plan_dense_packing(planner, &step, &plan));
    return ab_planner_add(planner, &step, attention_task,
                          plan.q.dims[0] * plan.dims.heads * plan.query_blocks, &plan, sizeof plan);
}
