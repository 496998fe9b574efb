// Reading the index inputs of a gather or a scatter.
#pragma once

#include "backends/cuda/kernels/common.cuh"

// Adds to `offset` how far the indices of unit number `unit` move into the data. Returns false if one of them
// is out of range.
AB_DEVICE bool follow_indices(const ab_addresses &at, const ab_gather_args &args, int64_t unit,
                              int64_t &offset) {
    bool in_range = true;
    for (int i = 0; i < args.index_count; i++) {
        const ab_gather_index &index = args.indices[i];
        int64_t place = offset_of(args.axes, index.strides, unit);
        int64_t position =
            index.wide ? input<int64_t>(at, index.input)[place] : input<int32_t>(at, index.input)[place];
        if (position < -index.limit || position >= index.limit)
            in_range = false;
        else
            offset += (position < 0 ? position + index.limit : position) * index.pitch;
    }
    return in_range;
}
