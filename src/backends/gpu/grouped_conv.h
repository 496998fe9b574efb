// Grouped convolution as a batch of implicit GEMMs. A narrow group would fill neither a vector of the input
// nor a tile of the output, so neighbouring groups are merged into one, whose weights are block-diagonal.
//
// The zeros in those weights turn an infinity or NaN of one group into NaN in the others. Every epilogue
// passes NaN on, so a second kernel finds such results, and computes them again from their own group alone.
#ifndef AB_GPU_GROUPED_CONV_H
#define AB_GPU_GROUPED_CONV_H

#include "primitives/step.h"

// Returns how many groups become one, or 0 unless the primitive is a convolution that takes this path. That
// depends on the weights alone, because it decides their packed form.
int64_t ab_gpu_merged_groups(const ab_primitive *primitive, const ab_layout *weights);

size_t ab_gpu_merged_weights_size(const ab_primitive *conv, const ab_layout *weights);
void ab_gpu_pack_merged_groups(const ab_primitive *conv, const ab_layout *weights, const void *data,
                               void *packed);

// Rewrites a step with such packed weights as the convolution of the merged groups.
void ab_gpu_merge_groups(ab_step *step);

// Where a direct convolution finds each group's own weights, whether or not they have been merged.
typedef struct ab_gpu_filters {
    ab_layout layout; // dense
    int64_t merged;   // in each tap, group g's channels come after those of g % merged other groups
} ab_gpu_filters;

ab_gpu_filters ab_gpu_filters_of(const ab_step *step);

#endif
