// activation(a b + c d), or a part of it, on tensors of one type. Most elementwise programs over large
// tensors have this form: residual sums, gates, scales and shifts, rotary embeddings and lone activations.
// Having no code to interpret, this kernel runs them at the speed of memory.
#include "backends/cuda/kernels/elementwise/activation.cuh"
#include "backends/cuda/kernels/elementwise/chunks.cuh"

constexpr int CHUNKS = AB_AFFINE_CHUNKS;

template <class T>
AB_DEVICE Vec8<T> load_factor(const ab_addresses &at, const ab_affine_factor &factor,
                              const Position &position) {
    const T *from = input<T>(at, factor.from.input) + position.offset(factor.from);
    if (factor.kind == AB_FACTOR_VECTOR)
        return *reinterpret_cast<const Vec8<T> *>(from);
    return load_vec8(from, 1);
}

template <class T>
AB_DEVICE void multiply(float (&values)[AB_VEC8], const ab_affine_factor &factor, const Vec8<T> &loaded) {
    if (factor.kind == AB_FACTOR_VECTOR) {
#pragma unroll
        for (int i = 0; i < AB_VEC8; i++)
            values[i] = __fmul_rn(values[i], loaded[i]);
    } else if (factor.kind != AB_FACTOR_ABSENT) {
        transform(values, [by = factor.kind == AB_FACTOR_REPEATED ? loaded[0] : factor.constant](float x) {
            return __fmul_rn(x, by);
        });
    }
}

template <class T> AB_DEVICE void affine(const ab_addresses &at, const ab_affine_args &args) {
    const Position positions[CHUNKS] = {{args.space, first_of_chunk<CHUNKS>(0)},
                                        {args.space, first_of_chunk<CHUNKS>(1)}};
    Vec8<T> loaded[CHUNKS][AB_AFFINE_FACTORS];
    pdl_wait();
#pragma unroll
    for (int i = 0; i < AB_AFFINE_FACTORS; i++)
        if (args.factors[i].kind >= AB_FACTOR_REPEATED)
#pragma unroll
            for (int chunk = 0; chunk < CHUNKS; chunk++)
                loaded[chunk][i] = load_factor<T>(at, args.factors[i], positions[chunk]);
#pragma unroll
    for (int chunk = 0; chunk < CHUNKS; chunk++) {
        float terms[2][AB_VEC8];
#pragma unroll
        for (int term = 0; term < 2; term++) {
            if (args.factors[2 * term].kind == AB_FACTOR_ABSENT)
                break;
            transform(terms[term], [](float) { return 1.0F; });
            multiply(terms[term], args.factors[2 * term], loaded[chunk][2 * term]);
            multiply(terms[term], args.factors[2 * term + 1], loaded[chunk][2 * term + 1]);
#pragma unroll
            for (int i = 0; term > 0 && i < AB_VEC8; i++)
                terms[0][i] += terms[term][i];
        }
        if (args.is_activated) // as float32 has it, since a program's error may not depend on its type
            with_activation<float>(args.activation,
                                   [&](auto activation) { transform(terms[0], activation); });
        if (first_of_chunk<CHUNKS>(chunk) < args.space.count)
            *reinterpret_cast<Vec8<T> *>(static_cast<T *>(at.output) + first_of_chunk<CHUNKS>(chunk)) =
                narrow_vec<T>(terms[0]);
    }
}

AB_FLOAT_KERNELS(affine, ab_affine_args, AB_ELEMENTWISE_THREADS)
