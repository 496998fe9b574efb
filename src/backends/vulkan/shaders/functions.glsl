// Elementary functions, to a few units in the last place; all pass NaN on. GLSL's own may be thousands of units
// off. Nothing here counts on a fused multiply-add, which a driver need not have. The fits are those of
// cpu/simd/functions.h.

// The first has so few digits that its product with an exponent is exact.
const float LN2_HIGH = 0.693359375, LN2_LOW = -2.12194440e-4;

float with_sign(float magnitude, float signed_one) {
    return uintBitsToFloat(floatBitsToUint(magnitude) & ~SIGN_BIT | floatBitsToUint(signed_one) & SIGN_BIT);
}

// x * 2^n, for an x near 1 or a small integer.
float scaled(float x, int n) {
    n = clamp(n, -252, 254);
    int part = n >> 1;
    precise float y = x * intBitsToFloat((part + 127) << 23) * intBitsToFloat((n - part + 127) << 23);
    return y;
}

// exp(x + little), which is 0 far below float32's range: a mask's -infinity never enters the arithmetic.
float exp_of_sum(float x, float little) {
    float bounded = clamp(x, -110, 89), n = roundEven(bounded * 1.44269504);
    precise float r = bounded - n * LN2_HIGH + ((bounded == x ? little : 0) - n * LN2_LOW);
    float higher = 0.49999994 + r * (0.166665211 + r * (0.041668389 + r * (0.00836871564 + r * 0.00138146)));
    return is_nan(x) ? x : scaled(1 + r * (1 + r * higher), int(n));
}

float exponential(float x) {
#ifdef FINE_FOR_FLOAT16 // the shader's results need no more than that type holds, and GLSL's own is far finer
    if (DTYPE == AB_FLOAT16)
        return x < -80 ? 0 : exp(x);
#endif
    return exp_of_sum(x, 0);
}

float sigmoid(float x) {
    float small = exponential(-abs(x));
    return (x < 0 ? small : 1) / (1 + small);
}

float hyperbolic_tangent(float x) {
    float a = min(abs(x), 10), s = a * a;
    float rest = -0.333332837 + s * (0.133315012 + s * (-0.0537444279 + s * (0.0206537992 + s * -0.00572081236)));
    return is_nan(x) ? x : with_sign(a < 0.62 ? a + a * s * rest : 1 - 2 / (exponential(2 * a) + 1), x);
}

float error_function(float x) {
    float a = min(abs(x), 4), s = a * a;
    float near = -0.026853811 + s * (0.00518832775 + s * (-0.000801019254 + s * 7.85385782e-05));
    near = 0.128379166 + s * (-0.37612626 + s * (0.112835854 + s * near));
    float far = -0.103106819 + a * (0.0218380969 + a * (-0.00294766692 + a * 0.000186380086));
    far = -0.000341512583 + a * (-1.12708926 + a * (-0.638144732 + a * far));
    return is_nan(x) ? x : with_sign(a < 1 ? a + a * near : 1 - exponential(far), x);
}

// The tail of the normal distribution is computed directly, as 1 + erf would cancel there.
float gelu(float x) {
    float a = min(abs(x), 15), t = 3 / (3 + a);
    float fit = -0.0511464216 + t * (0.215594932 + t * (-0.268231213 + t * (0.128072217 + t * -0.0224419832)));
    fit = 0.132956445 + t * (0.133546367 + t * (0.112636559 + t * (0.119013116 + t * fit)));
    float tail = fit * t * exponential(-0.5 * a * a);
    return x * (x < 0 ? tail : 1 - tail);
}

float gelu_tanh(float x) {
    return x * sigmoid(x * (1.59576912 + 0.0713548163 * x * x));
}

float relu(float x) {
    return x < 0 ? 0 : x;
}

float least(float a, float b) {
    return a < b || is_nan(a) ? a : b;
}

float greatest(float a, float b) {
    return a > b || is_nan(a) ? a : b;
}

float clipped(float x, float low, float high) {
    return least(greatest(x, low), high);
}

// The activation is apart from its parameters, so that a caller can make it a constant.
float activate(int activation, ab_vulkan_epilogue epilogue, float x) {
    switch (activation) {
    case AB_ACTIVATION_RELU: return relu(x);
    case AB_ACTIVATION_GELU: return gelu(x);
    case AB_ACTIVATION_GELU_TANH: return gelu_tanh(x);
    case AB_ACTIVATION_SILU: return x * sigmoid(x);
    case AB_ACTIVATION_SIGMOID: return sigmoid(x);
    case AB_ACTIVATION_LEAKY_RELU: return x < 0 ? epilogue.alpha * x : x;
    case AB_ACTIVATION_CLIP: return clipped(x, epilogue.alpha, epilogue.beta);
    case AB_ACTIVATION_HARD_SIGMOID: return clipped(fma(x, epilogue.alpha, epilogue.beta), 0, 1);
    case AB_ACTIVATION_HARD_SWISH: return x * clipped(fma(x, epilogue.alpha, epilogue.beta), 0, 1);
    default: return x;
    }
}

// Finishes a sum that has its bias. An absent residual is 0.
float apply_epilogue(ab_vulkan_epilogue epilogue, float sum, float residual) {
    precise float y = activate(epilogue.activation, epilogue, epilogue.gated != 0 ? sum : sum + residual);
    return epilogue.gated != 0 ? y * residual : y;
}
