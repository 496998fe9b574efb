// Kernel selection: a function for each primitive that turns a step into kernel calls, and their helpers.
#ifndef AB_CUDA_SELECTOR_H
#define AB_CUDA_SELECTOR_H

#include "backends/cuda/select/program.h"
#include "backends/gpu/operands.h"
#include "base/checked.h"

enum { AB_CUDA_BLOCK = 256 }; // the block size of kernels whose threads do not cooperate

typedef struct ab_cuda_selector {
    ab_gpu_selector base;
    ab_cuda_chip chip;
    ab_cuda_program *program;
} ab_cuda_selector;

static inline ab_cuda_selector *ab_cuda_selector_of(ab_gpu_selector *base) {
    return (ab_cuda_selector *)base;
}

typedef ab_status ab_cuda_select(ab_cuda_selector *selector, const ab_step *step);
ab_cuda_select ab_cuda_select_copy, ab_cuda_select_gather, ab_cuda_select_elementwise, ab_cuda_select_reduce,
    ab_cuda_select_rowwise, ab_cuda_select_pool, ab_cuda_select_direct_conv, ab_cuda_select_im2row,
    ab_cuda_select_matmul, ab_cuda_select_conv, ab_cuda_select_attention, ab_cuda_select_scan,
    ab_cuda_select_sort, ab_cuda_select_scatter, ab_cuda_select_recurrent, ab_cuda_select_paged_attention,
    ab_cuda_select_integer_gemm, ab_cuda_select_weight_only_matmul, ab_cuda_select_merged_groups_repair;

// Returns a call on the step's operands, with zeroed arguments and enough blocks of `block` threads to give
// `threads` in all.
ab_cuda_call ab_cuda_call_of(const ab_step *step, ab_cuda_kernel kernel, int64_t threads, int block);
ab_status ab_cuda_add_call(ab_cuda_selector *selector, const ab_cuda_call *call);

// Under PDL, blocks are placed while the previous kernel still holds some SMs, so a small grid piles up on
// the others. For a lone request, this raises the call's shared memory until no SM can take more than its
// share.
void ab_cuda_spread_blocks(const ab_cuda_selector *selector, ab_cuda_call *call);

ab_cuda_location ab_cuda_locate(const ab_operand *operand);

// The `pad_rows` function of ab_gpu_selector.
ab_status ab_cuda_add_pad_rows(ab_gpu_selector *base, const ab_row_copy *copy);

// The first `rank` axes of a layout, and their strides.
ab_axes ab_cuda_axes(const ab_layout *layout, int rank);
ab_strides ab_cuda_strides(const ab_layout *layout);

ab_divisor ab_cuda_divisor(int64_t value);
ab_activation_form ab_cuda_activation_form(const ab_epilogue_params *epilogue);

// The least power of two that is not under `value`.
static inline int64_t ab_cuda_power_of_two(int64_t value) {
    int64_t power = 1;
    while (power < value)
        power *= 2;
    return power;
}

// Fails if `count` is too large for the kernels' 32-bit indices, allowing for rounding up to a whole tile.
ab_status ab_cuda_check_count(int64_t count, const char *what);

#endif
