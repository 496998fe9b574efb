// Reductions of any type and strides. `parts` threads share an output: each reduces every `parts`th term, and
// a tree in shared memory combines their results.
#include "backends/cuda/kernels/reduce/combine.cuh"

constexpr int MAX_THREADS = 1024;
constexpr int IN_FLIGHT = 4; // terms that a thread loads before it uses any

template <class V> AB_DEVICE V identity(const ab_reduce_args &args) {
    if (args.reduction == AB_MAX || args.reduction == AB_MIN)
        return Carried<V>::extreme(args.dtype, args.reduction == AB_MIN);
    return args.reduction == AB_PRODUCT ? 1 : 0;
}

// The terms of one output, and the number of threads that share them. Earlier kernels may write the offsets,
// so this is made only after `pdl_wait`.
struct Terms {
    int64_t start, count;
    int parts;

    // A sequence uses only as many threads as its lone run has. The others hold the identity, which the tree
    // combines exactly, so the sequence keeps its bits.
    AB_DEVICE Terms(const ab_addresses &at, const ab_reduce_args &args, int64_t output)
        : start(offset_of(args.kept, args.kept_strides, output)), count(args.terms), parts(args.parts) {
        const int32_t *offsets = input<int32_t>(at, AB_REDUCE_OFFSETS);
        if (!offsets)
            return;
        offsets += output / args.sequence_outputs;
        start += offsets[0] * args.reduced_strides.along[0];
        count = offsets[1] - offsets[0];
        while (parts > 1 && parts / 2 * AB_TERMS_PER_PART >= count)
            parts /= 2;
    }
};

template <class V>
AB_DEVICE V reduce_part(const ab_addresses &at, const ab_reduce_args &args, const Terms &all, int part) {
    V value = identity<V>(args);
    auto load = [&](int64_t offset) {
        return Carried<V>::load(args.dtype, at.inputs[AB_REDUCE_X], all.start + offset);
    };
    int64_t term = part < all.parts ? part : all.count, step = args.reduced_strides.along[0];
#pragma unroll 1
    for (; args.reduced.rank == 1 && term + (IN_FLIGHT - 1) * all.parts < all.count;
         term += IN_FLIGHT * all.parts) {
        V terms[IN_FLIGHT];
#pragma unroll
        for (int i = 0; i < IN_FLIGHT; i++)
            terms[i] = load((term + i * all.parts) * step);
#pragma unroll
        for (V next : terms)
            value = combine(args.reduction, value, next);
    }
#pragma unroll 1
    for (; term < all.count; term += all.parts)
        value = combine(args.reduction, value, load(offset_of(args.reduced, args.reduced_strides, term)));
    return value;
}

template <class V> AB_DEVICE void reduce(const ab_addresses &at, const ab_reduce_args &args) {
    int outputs = blockDim.x / args.parts;
    int part = args.parts_adjacent ? threadIdx.x % args.parts : threadIdx.x / outputs;
    int64_t output = int64_t(blockIdx.x) * outputs +
                     (args.parts_adjacent ? threadIdx.x / args.parts : threadIdx.x % outputs);
    int part_stride = args.parts_adjacent ? 1 : outputs;
    pdl_wait();
    V *own = shared_memory<V>() + threadIdx.x;
    const Terms terms(at, args, min(output, args.outputs - 1));
    *own = output < args.outputs ? reduce_part<V>(at, args, terms, part) : 0;
    for (int distance = args.parts / 2; distance > 0; distance /= 2) {
        __syncthreads();
        if (part < distance)
            *own = combine(args.reduction, *own, own[distance * part_stride]);
    }
    if (part == 0 && output < args.outputs)
        Carried<V>::store(args.dtype, at.output, output,
                          args.reduction == AB_MEAN ? Carried<V>::mean(*own, terms.count) : *own);
}

AB_KERNEL(reduce_float, ab_reduce_args, MAX_THREADS, 1) {
    reduce<float>(at, args);
}

AB_KERNEL(reduce_double, ab_reduce_args, MAX_THREADS, 1) {
    reduce<double>(at, args);
}

AB_KERNEL(reduce_signed, ab_reduce_args, MAX_THREADS, 1) {
    reduce<int64_t>(at, args);
}

AB_KERNEL(reduce_unsigned, ab_reduce_args, MAX_THREADS, 1) {
    reduce<uint64_t>(at, args);
}
