// A program is a list of kernel calls. Making one calls no driver function: it is arithmetic on the steps'
// sizes.
#ifndef AB_CUDA_PROGRAM_H
#define AB_CUDA_PROGRAM_H

#include "backends/cuda/driver/context.h"
#include "base/array.h"

// Where an operand starts.
typedef struct ab_cuda_location {
    bool present;
    int32_t slot;
    size_t offset;
} ab_cuda_location;

typedef struct ab_cuda_call {
    ab_cuda_kernel kernel;
    int64_t grid[3]; // the blocks along the last axis form a cluster
    int block[2];
    size_t shared_bytes;
    bool without_pdl; // it starts only after the previous kernel has ended
    bool cooperative; // all its blocks run at once, so they may wait for each other
    ab_cuda_location inputs[AB_KERNEL_INPUTS], output, faults;
    ab_kernel_args args;
    // Only during selection: the step that it alone computes, or the FP8 matmul that it is a part of, or
    // NULL.
    const ab_step *step;
} ab_cuda_call;

typedef struct ab_cuda_program {
    AB_ARRAY(ab_cuda_call) calls;
} ab_cuda_program;

bool ab_cuda_supports(const ab_primitive *primitive, ab_dtype dtype, const int64_t *widths);
size_t ab_cuda_packed_size(ab_driver *driver, const ab_primitive *primitive, int input,
                           const ab_layout *layout);
void ab_cuda_pack(ab_driver *driver, const ab_primitive *primitive, int input, const ab_layout *layout,
                  const void *data, void *packed);
ab_status ab_cuda_program_create(ab_driver *driver, const ab_step *steps, size_t step_count,
                                 const ab_program_options *options, size_t *scratch_bytes,
                                 ab_program **program);
void ab_cuda_program_destroy(ab_driver *driver, ab_program *program);

#endif
