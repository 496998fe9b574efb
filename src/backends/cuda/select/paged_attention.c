// Kernel selection for paged attention. The number of keys is data, so the kernel decides how many of its
// blocks share them.
#include <stdlib.h>

#include "backends/cuda/select/selector.h"
#include "primitives/page_table.h"

enum {
    MOST_PARTS = 16,
    FEWEST_MMA_WARPS = 4,
};

static int32_t padded_width(const ab_paged_args *args) {
    return 1 << args->width_shift;
}

static bool suits_tensor_cores(const ab_cuda_chip *chip, const ab_paged_args *args, ab_dtype dtype) {
    return args->key_width % AB_VEC8 == 0 && args->params.value_width % AB_VEC8 == 0 &&
           padded_width(args) <= 2 * AB_NARROW_PAGED_WIDTH &&
           (dtype == AB_FLOAT16 ||
            (dtype == AB_BFLOAT16 && ab_cuda_has_kernel(chip, AB_KERNEL_paged_64_bf16)));
}

// Returns the number of blocks.
static int64_t divide_rows(ab_paged_args *args, int32_t most_rows) {
    args->block_heads = ab_cuda_divisor(ab_min(args->group, most_rows));
    args->block_tokens = ab_cuda_divisor(ab_min(most_rows / args->block_heads.value, args->tokens.value));
    args->blocks_per_group = ab_cuda_divisor(ab_ceil_div(args->group, args->block_heads.value));
    return (int64_t)args->tokens.value * args->params.kv_heads * args->blocks_per_group.value;
}

static int64_t partial_floats(const ab_paged_args *args, int64_t rows) {
    return rows * (AB_PARTIAL_HEADER + padded_width(args));
}

// Where there is an SM for each block, a block takes all of its shared memory, and so has most of its keys in
// flight at once. The order of the sums follows from the number of warps, so under `reproducible` that is
// fixed.
static ab_cuda_call mma_call(const ab_cuda_selector *selector, const ab_step *step, ab_paged_args *args) {
    ab_cuda_kernel kernel =
        padded_width(args) == AB_NARROW_PAGED_WIDTH ? AB_KERNEL_paged_64_f16 : AB_KERNEL_paged_128_f16;
    kernel += step->output.layout.dtype == AB_BFLOAT16;
    const int64_t blocks = divide_rows(args, AB_WARP_ROWS),
                  row_bytes = padded_width(args) * (int64_t)sizeof(uint16_t);
    const int64_t query_bytes = AB_WARP_ROWS * row_bytes,
                  warp_bytes = row_bytes * 2 * AB_PAGED_STAGES * AB_PAGED_MMA_CHUNK;
    int64_t warps = ab_min((ab_cuda_dynamic_shared_limit(&selector->chip, kernel) - query_bytes) / warp_bytes,
                           AB_PAGED_MMA_WARPS);
    if (blocks > selector->chip.multiprocessors || selector->base.options.reproducible)
        warps = ab_min(warps, FEWEST_MMA_WARPS);
    args->part_keys = ab_cuda_divisor(warps * AB_PAGED_MMA_CHUNK * AB_PAGED_STAGES);
    ab_cuda_call call = ab_cuda_call_of(step, kernel, blocks * warps * AB_WARP, (int)warps * AB_WARP);
    call.shared_bytes = (size_t)(query_bytes + warps * warp_bytes);
    return call;
}

static ab_cuda_call scalar_call(const ab_step *step, ab_paged_args *args) {
    enum { THREADS = AB_PAGED_SCALAR_THREADS };
    const int64_t blocks = divide_rows(args, AB_PAGED_SCALAR_ROWS),
                  workers = THREADS * AB_VEC8 / padded_width(args);
    args->part_keys = ab_cuda_divisor((int64_t)THREADS / AB_WARP * AB_PAGED_SCALAR_CHUNK);
    ab_cuda_call call =
        ab_cuda_call_of(step, ab_cuda_typed_kernel(AB_KERNEL_paged_scalar_f32, step->output.layout.dtype),
                        blocks * THREADS, THREADS);
    call.shared_bytes = (size_t)partial_floats(args, workers * AB_PAGED_SCALAR_ROWS) * sizeof(float);
    return call;
}

static void allow_parts(ab_cuda_selector *selector, const ab_paged_args *args, ab_cuda_call *call) {
    int64_t parts = ab_min(MOST_PARTS, selector->chip.multiprocessors / call->grid[0]);
    if (parts < 2 || call->grid[0] > AB_TABLE_COUNTERS || selector->base.options.reproducible)
        return;
    const ab_operand partials = ab_gpu_scratch(
        &selector->base, AB_FLOAT32, 3,
        (int64_t[]){call->grid[0], parts,
                    partial_floats(args, (int64_t)args->block_tokens.value * args->block_heads.value)});
    call->inputs[AB_PAGED_PARTS] = ab_cuda_locate(&partials);
    call->grid[1] = parts;
}

ab_status ab_cuda_select_paged_attention(ab_cuda_selector *selector, const ab_step *step) {
    const ab_paged_params *params = &step->primitive.paged;
    const int64_t *q = step->inputs[AB_PAGED_Q].layout.dims;
    AB_TRY(ab_cuda_check_count(q[0] * q[1], "heads of tokens"));
    ab_paged_args args = {*params, .heads = (int32_t)q[1], .key_width = (int32_t)q[2],
                          .group = (int32_t)q[1] / params->kv_heads, .tokens = ab_cuda_divisor(q[0])};
    while (padded_width(&args) < ab_max(AB_NARROW_PAGED_WIDTH, ab_max(q[2], params->value_width)))
        args.width_shift++;
    args.cache_strides[0] = args.key_width * (params->heads_first ? 1 : params->kv_heads);
    args.cache_strides[1] = params->value_width * (params->heads_first ? 1 : params->kv_heads);
    bool on_tensor_cores = suits_tensor_cores(&selector->chip, &args, step->output.layout.dtype);
    ab_step plain = *step;
    for (int i = AB_PAGED_Q; i <= AB_PAGED_V; i++) {
        if (on_tensor_cores && i != AB_PAGED_TABLE && ab_operand_present(&plain.inputs[i]))
            AB_TRY(ab_gpu_vectorize(&selector->base, &plain.inputs[i]));
        for (int axis = 0; axis < 2; axis++) {
            int64_t stride = plain.inputs[i].layout.dims[axis] > 1 ? plain.inputs[i].layout.strides[axis] : 0;
            AB_TRY(ab_cuda_check_count(llabs(stride), "elements between rows"));
            args.strides[i][axis] = (int32_t)stride;
        }
    }
    ab_cuda_call call = on_tensor_cores ? mma_call(selector, &plain, &args) : scalar_call(&plain, &args);
    allow_parts(selector, &args, &call);
    args.early_table = selector->program->calls.count > 0;
    call.args.paged = args;
    return ab_cuda_add_call(selector, &call);
}
