// Polynomials by Horner's rule. The including file has defined `vec`, vec_splat and vec_fma, as for vector.h.
#ifndef AB_CPU_POLYNOMIAL_H
#define AB_CPU_POLYNOMIAL_H

#include "backends/cpu/simd/simd.h"
#include "base/status.h"

// The coefficients are an array, with the highest power first.
#define POLYNOMIAL(x, coefficients) horner((x), (coefficients), AB_COUNT_OF(coefficients))

AB_INLINE vec horner(vec x, const float *coefficients, size_t count) {
    vec sum = vec_splat(coefficients[0]);
    AB_UNROLL
    for (size_t i = 1; i < count; i++)
        sum = vec_fma(sum, x, vec_splat(coefficients[i]));
    return sum;
}

#endif
