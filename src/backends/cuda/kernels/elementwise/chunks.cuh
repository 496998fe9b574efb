// How the vectorized elementwise kernels find their elements. A thread has a few chunks, each of 8
// neighbouring elements of the output.
#pragma once

#include "backends/cuda/kernels/common.cuh"

template <int CHUNKS> AB_DEVICE uint32_t first_of_chunk(int chunk) {
    return ((blockIdx.x * CHUNKS + chunk) * AB_ELEMENTWISE_THREADS + threadIdx.x) * AB_VEC8;
}

// An element's coordinates, from the last axis on. Past the tensor's end they wrap round to its start.
struct Position {
    int32_t along[AB_VECTOR_AXES] = {};

    AB_DEVICE Position(const ab_vector_space &space, uint32_t element) {
#pragma unroll
        for (int axis = 0; axis < AB_VECTOR_AXES && axis < space.rank; axis++)
            along[axis] = divmod(element, space.dims[axis]);
    }

    AB_DEVICE int32_t offset(const ab_vector_input &of) const {
        int32_t sum = 0;
#pragma unroll
        for (int axis = 0; axis < AB_VECTOR_AXES; axis++)
            sum += along[axis] * of.strides[axis];
        return sum;
    }
};
