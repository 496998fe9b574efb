// Kernel selection for attention: flash attention on the tensor cores where a kernel fits the head, and
// otherwise scalar float32.
#include "backends/cuda/select/selector.h"

enum {
    MOST_COLUMN_BLOCKS = 65535,
    NARROW_HEAD = 16,             // a shorter sum has too few roundings of its own to hide 3xTF32's
    FEWEST_SUMMARIZED_KEYS = 512, // with fewer, a summary of the masks costs more than it saves
    FEWEST_SPREAD_KEYS = 256,     // with fewer, an early start gains more than an even load
    FEWEST_PART_KEYS = 128,       // under split-KV
    FEWEST_PARTS = 4,             // that repay the kernel which merges them
};

typedef struct flash_shape {
    int width, queries, keys, stages;
} flash_shape;

#define SHAPE(name, width, queries, keys, stages, blocks) {width, queries, keys, stages},
static const flash_shape flash_shapes[] = {AB_NARROW_FLASH_SHAPES(SHAPE) AB_WIDE_FLASH_SHAPES(SHAPE)
                                               AB_WGMMA_FLASH_SHAPES(SHAPE) AB_X3_FLASH_SHAPES(SHAPE)};

// An attention whose kernel is being selected.
typedef struct attention {
    ab_step step;
    ab_attention_args args;
    int64_t sequences;
    int64_t most_queries; // each sequence gets blocks for so many, and the spare ones leave at once
} attention;

static bool is_paired(const ab_operand *mask, const int64_t *strides) {
    return ab_operand_present(mask) && strides[3] == 1 && (strides[0] | strides[1] | strides[2]) % 2 == 0 &&
           mask->offset % (2 * ab_dtype_size(mask->layout.dtype)) == 0;
}

// The stride of an axis of size 1 becomes 0. A packed operand has one row for all the sequences, so only the
// offsets move along it.
static void read_strides(const ab_operand *operand, int count, int64_t *strides) {
    for (int axis = 0; axis < count; axis++)
        strides[axis] =
            ab_operand_present(operand) && operand->layout.dims[axis] > 1 ? operand->layout.strides[axis] : 0;
}

// A decoder's step has one query for each head. The heads that share their keys then become the queries of
// one head, so that the keys are read once.
static void make_group_the_queries(attention *made) {
    ab_attention_args *args = &made->args;
    int64_t group = args->group.value;
    int64_t *const rows[] = {args->q, args->output}, *const masks[] = {args->mask, args->keep};
    for (int i = 0; i < 2; i++) {
        rows[i][1] = rows[i][2];
        rows[i][2] *= group;
        masks[i][2] = masks[i][1];
        masks[i][1] *= group;
    }
    made->most_queries = args->queries = (int32_t)group;
    args->heads = args->kv_heads;
    args->group = ab_cuda_divisor(1);
}

static attention describe(const ab_cuda_selector *selector, const ab_step *step) {
    const ab_operand *inputs = step->inputs;
    const ab_layout *k = &inputs[AB_ATTENTION_K].layout;
    const ab_score_dims scores = ab_score_dims_of(step);
    attention made = {*step,
                      {.queries = (int32_t)scores.queries,
                       .keys = (int32_t)scores.keys,
                       .key_width = (int32_t)k->dims[3],
                       .value_width = (int32_t)step->output.layout.dims[3],
                       .keys_per_part = (int32_t)scores.keys,
                       .heads = ab_cuda_divisor(scores.heads),
                       .group = ab_cuda_divisor(scores.heads / k->dims[2]),
                       .kv_heads = ab_cuda_divisor(k->dims[2]),
                       .float_mask = inputs[AB_ATTENTION_MASK].layout.dtype == AB_FLOAT32,

                       .reproducible = selector->base.options.reproducible,
                       .params = step->primitive.attention},
                      scores.sequences,
                      ab_max(1, ab_min(scores.queries, step->output.layout.dims[1]))};
    ab_attention_args *args = &made.args;
    read_strides(&inputs[AB_ATTENTION_Q], 3, args->q);
    read_strides(&inputs[AB_ATTENTION_K], 3, args->k);
    read_strides(&inputs[AB_ATTENTION_V], 3, args->v);
    read_strides(&step->output, 3, args->output);
    read_strides(&inputs[AB_ATTENTION_MASK], 4, args->mask);
    read_strides(&inputs[AB_ATTENTION_KEEP], 4, args->keep);
    args->paired_mask = is_paired(&inputs[AB_ATTENTION_MASK], args->mask);
    if (scores.queries == 1 && !ab_operand_present(&inputs[AB_ATTENTION_QUERY_OFFSETS]))
        make_group_the_queries(&made);
    if (ab_operand_present(&inputs[AB_ATTENTION_KEEP]) || ab_operand_present(&inputs[AB_ATTENTION_MASK]))
        args->blank_test =
            !ab_operand_present(&inputs[AB_ATTENTION_KEEP]) && args->paired_mask && args->mask[2] == 0
                ? AB_BLANK_BY_KEYS
                : AB_BLANK_NEVER;
    return made;
}

static int64_t count_blocks(const attention *made, int64_t block_queries) {
    return made->sequences * made->args.heads.value * ab_ceil_div(made->most_queries, block_queries);
}

static ab_cuda_call call_of(attention *made, ab_cuda_kernel kernel, int block_queries, int threads) {
    made->args.query_tiles = ab_cuda_divisor(ab_ceil_div(made->most_queries, block_queries));
    ab_cuda_call call =
        ab_cuda_call_of(&made->step, kernel, count_blocks(made, block_queries) * threads, threads);
    call.args.attention = made->args;
    return call;
}

static ab_status add_plain(ab_cuda_selector *selector, attention made) {
    ab_dtype dtype = made.step.output.layout.dtype;
    int64_t width = ab_max(made.args.key_width, made.args.value_width);
    int rounded = dtype != AB_FLOAT32 || width > 64 ? AB_PLAIN_WIDTH : width > 32 ? 64 : 32;
    ab_cuda_kernel kernel = rounded == 32   ? AB_KERNEL_attention_32_f32
                            : rounded == 64 ? AB_KERNEL_attention_64_f32
                                            : ab_cuda_typed_kernel(AB_KERNEL_attention_f32, dtype);
    ab_cuda_call call = call_of(&made, kernel, AB_PLAIN_QUERIES, AB_PLAIN_THREADS);
    call.grid[1] = ab_ceil_div(made.args.value_width, AB_PLAIN_WIDTH);
    call.shared_bytes = sizeof(float) * (AB_PLAIN_QUERIES + AB_PLAIN_KEYS) * (rounded + 1);
    return ab_cuda_add_call(selector, &call);
}

static ab_cuda_kernel flash_kernel(ab_dtype dtype, ab_cuda_flash_shape shape) {
    return ab_cuda_flash_kernel(dtype == AB_FLOAT32 ? AB_MATH_TF32X3 : ab_cuda_math_of(dtype), shape);
}

// The rows of the mma.sync kernels are padded by a vector.
static int64_t flash_shared_bytes(ab_dtype dtype, ab_cuda_flash_shape number) {
    const flash_shape *shape = &flash_shapes[number];
    bool is_wgmma = number >= AB_FIRST_WGMMA_FLASH && number < AB_FIRST_X3_FLASH;
    int64_t pitch = shape->width * (int64_t)ab_dtype_size(dtype) + (is_wgmma ? 0 : AB_VECTOR_BYTES);
    return (shape->queries + 2 * shape->stages * shape->keys) * pitch;
}

// Returns the narrowest shape that fits, or AB_FLASH_SHAPE_COUNT if there is none. The shapes are listed from
// the narrowest on.
static ab_cuda_flash_shape narrowest_flash(const ab_cuda_selector *selector, const ab_step *step) {
    const ab_cuda_chip *chip = &selector->chip;
    const ab_dtype dtype = step->output.layout.dtype;
    const int64_t key_width = step->inputs[AB_ATTENTION_K].layout.dims[3],
                  width = ab_max(key_width, step->output.layout.dims[3]);
    // With so narrow a head and so few keys, the tensor cores would save nothing, and would round the
    // weights.
    const bool is_tiny =
        step->inputs[AB_ATTENTION_K].layout.dims[1] <= AB_PLAIN_KEYS && !selector->base.options.reproducible;
    if (key_width < NARROW_HEAD && (dtype == AB_FLOAT32 || is_tiny))
        return AB_FLASH_SHAPE_COUNT;
    ab_cuda_flash_shape shape = 0;
    while (
        shape < AB_FLASH_SHAPE_COUNT &&
        !(width <= flash_shapes[shape].width && ab_cuda_has_kernel(chip, flash_kernel(dtype, shape)) &&
          flash_shared_bytes(dtype, shape) <= ab_cuda_dynamic_shared_limit(chip, flash_kernel(dtype, shape))))
        shape++;
    return shape;
}

static bool has_mask_rows(const ab_attention_args *args) {
    return args->mask[2] != 0 || args->keep[2] != 0;
}

// Stages of twice the keys halve the barriers and the rescaling. Masks that differ by query prefer the short
// stages, of which they hide more. The choice changes the order of the sums.
static ab_cuda_flash_shape maybe_longer(const ab_attention_args *args, ab_cuda_flash_shape shape) {
    return shape == AB_FLASH_wgmma_64 && args->keys > flash_shapes[shape].keys && !has_mask_rows(args) &&
                   !args->reproducible
               ? AB_FLASH_wgmma_64_long
               : shape;
}

// Adds the kernel that summarizes the masks and the keys, and makes its result an input.
static ab_status add_summary(ab_cuda_selector *selector, attention *made) {
    ab_attention_args *args = &made->args;
    const int64_t key_tiles = ab_ceil_div(args->keys, AB_MASK_TILE);
    const int64_t dims[] = {made->sequences, args->heads.value, ab_ceil_div(args->queries, AB_MASK_TILE)};
    int64_t distinct[3], mask_tiles = key_tiles, blocks = made->sequences * args->kv_heads.value * key_tiles;
    for (int axis = 2; axis >= 0; axis--) {
        bool varies = args->mask[axis] != 0 || args->keep[axis] != 0;
        distinct[axis] = varies ? dims[axis] : 1;
        args->summary[axis] = varies ? mask_tiles : 0;
        mask_tiles *= distinct[axis];
    }
    args->blank_test = AB_BLANK_BY_SUMMARY;
    args->key_tiles = ab_cuda_divisor(key_tiles);
    args->summary_heads = ab_cuda_divisor(distinct[1]);
    args->summary_rows = ab_cuda_divisor(distinct[2]);
    args->key_lengths = mask_tiles * (int64_t)(sizeof(ab_mask_tile) / sizeof(float));
    ab_step summary = made->step;
    summary.output = ab_gpu_scratch(&selector->base, AB_FLOAT32, 1, (int64_t[]){args->key_lengths + blocks});
    made->step.inputs[AB_ATTENTION_SUMMARY] = summary.output;
    ab_cuda_kernel kernel =
        ab_cuda_typed_kernel(AB_KERNEL_summarize_attention_f32, made->step.output.layout.dtype);
    ab_cuda_call call =
        ab_cuda_call_of(&summary, kernel, (mask_tiles + blocks) * AB_SUMMARY_THREADS, AB_SUMMARY_THREADS);
    call.args.attention = *args;
    return ab_cuda_add_call(selector, &call);
}

// Split-KV: where few queries have many keys, several blocks share them, and another kernel merges the parts.
static int64_t count_parts(const ab_cuda_chip *chip, const attention *made, const flash_shape *shape) {
    const ab_operand *inputs = made->step.inputs;
    if (made->args.reproducible || ab_operand_present(&inputs[AB_ATTENTION_QUERY_OFFSETS]) ||
        ab_operand_present(&inputs[AB_ATTENTION_KEY_OFFSETS]))
        return 1;
    int64_t parts = ab_min(chip->multiprocessors / count_blocks(made, shape->queries),
                           made->args.keys / FEWEST_PART_KEYS);
    return parts >= FEWEST_PARTS ? parts : 1;
}

static ab_status add_merge(ab_cuda_selector *selector, const attention *made, const ab_step *merge,
                           int width) {
    ab_cuda_kernel kernel = ab_cuda_typed_kernel(AB_KERNEL_merge_attention_f32, merge->output.layout.dtype);
    ab_cuda_call call = ab_cuda_call_of(merge, kernel, merge->inputs[0].layout.dims[0] * width, width);
    call.args.attention = made->args;
    return ab_cuda_add_call(selector, &call);
}

static ab_status add_flash(ab_cuda_selector *selector, attention made, ab_cuda_flash_shape narrowest) {
    const ab_cuda_flash_shape number = maybe_longer(&made.args, narrowest);
    const flash_shape *shape = &flash_shapes[number];
    ab_attention_args *args = &made.args;
    ab_step merge = {.output = made.step.output};
    const ab_dtype dtype = merge.output.layout.dtype;
    int64_t parts = count_parts(&selector->chip, &made, shape);
    if (parts > 1) {
        args->keys_per_part = (int32_t)ab_round_up(ab_ceil_div(args->keys, parts), shape->keys);
        parts = ab_ceil_div(args->keys, args->keys_per_part);
        const int64_t dims[] = {ab_layout_elements(&merge.output.layout) / args->value_width, parts,
                                AB_PART_HEADER + shape->width};
        made.step.output = merge.inputs[0] = ab_gpu_scratch(&selector->base, AB_FLOAT32, 3, dims);
    } else if (has_mask_rows(args) && args->keys >= FEWEST_SUMMARIZED_KEYS && args->queries > AB_MASK_TILE &&
               !args->reproducible) {
        AB_TRY(add_summary(selector, &made));
    }
    ab_cuda_call call =
        call_of(&made, flash_kernel(dtype, number), shape->queries, shape->queries / AB_WARP_ROWS * AB_WARP);
    call.grid[1] = parts;
    call.shared_bytes = (size_t)flash_shared_bytes(dtype, number);
    if (args->keys >= FEWEST_SPREAD_KEYS)
        ab_cuda_spread_blocks(selector, &call);
    AB_TRY(ab_cuda_add_call(selector, &call));
    return parts > 1 ? add_merge(selector, &made, &merge, shape->width) : AB_OK;
}

ab_status ab_cuda_select_attention(ab_cuda_selector *selector, const ab_step *step) {
    const ab_layout *output = &step->output.layout, *k = &step->inputs[AB_ATTENTION_K].layout;
    AB_TRY(ab_cuda_check_count(ab_max(output->dims[1], k->dims[1]), "positions"));
    if (ab_ceil_div(ab_max(k->dims[3], output->dims[3]), AB_PLAIN_WIDTH) > MOST_COLUMN_BLOCKS)
        return AB_FAIL(AB_UNSUPPORTED, "the limit of a head's size on a GPU is %d",
                       MOST_COLUMN_BLOCKS * AB_PLAIN_WIDTH);
    ab_cuda_flash_shape shape = narrowest_flash(selector, step);
    if (shape == AB_FLASH_SHAPE_COUNT)
        return add_plain(selector, describe(selector, step));
    ab_step ready = *step;
    AB_TRY(ab_gpu_vectorize_attention(&selector->base, &ready));
    return add_flash(selector, describe(selector, &ready), shape);
}
