// The arithmetic of elementwise programs on floats, which both interpreters use.

float remainder_of(int opcode, float a, float b) {
    float rest = truncated_remainder(a, b);
    return opcode == AB_OP_MOD && rest != 0 && (rest < 0) != (b < 0) ? rest + b : rest;
}

float compute(int opcode, float a, float b) {
    switch (opcode) {
    case AB_OP_NEG: return -a;
    case AB_OP_ABS: return abs(a);
    case AB_OP_SIGN: return float(a > 0) - float(a < 0);
    case AB_OP_RELU: return relu(a);
    case AB_OP_SQRT: return square_root(a);
    case AB_OP_EXP: return exponential(a);
    case AB_OP_LOG: return logarithm(a);
    case AB_OP_SIN:
    case AB_OP_COS: return sine(a, opcode == AB_OP_COS);
    case AB_OP_TANH: return hyperbolic_tangent(a);
    case AB_OP_ERF: return error_function(a);
    case AB_OP_SIGMOID: return sigmoid(a);
    case AB_OP_GELU: return gelu(a);
    case AB_OP_GELU_TANH: return gelu_tanh(a);
    case AB_OP_FLOOR: return floor(a);
    case AB_OP_CEIL: return ceil(a);
    case AB_OP_ROUND: return roundEven(a);
    case AB_OP_ADD: return a + b;
    case AB_OP_SUB: return a - b;
    case AB_OP_MUL: return a * b;
    case AB_OP_MIN: return least(a, b);
    case AB_OP_MAX: return greatest(a, b);
    case AB_OP_DIV: return quotient(a, b);
    case AB_OP_POW: return power(a, b);
    default: return remainder_of(opcode, a, b);
    }
}
