// The interpreter of elementwise programs of any types and sizes. A thread has one element. Registers cannot
// be indexed, so values live in shared memory, a column for each thread.
#include "backends/cuda/kernels/elementwise/element.cuh"
#include "backends/cuda/kernels/elementwise/operate.cuh"

union Value {
    double real;
    int64_t integer;
};

AB_DEVICE Value real(double number) {
    return {number};
}

AB_DEVICE Value integer(int64_t number) {
    Value value;
    value.integer = number;
    return value;
}

AB_DEVICE uint64_t divide(int opcode, bool has_sign, int64_t x, int64_t y) {
    if (y == 0)
        return 0;
    if (!has_sign)
        return opcode == AB_OP_DIV ? uint64_t(x) / uint64_t(y) : uint64_t(x) % uint64_t(y);
    if (y == -1) // the least integer has no opposite
        return opcode == AB_OP_DIV ? 0 - uint64_t(x) : 0;
    if (opcode == AB_OP_DIV)
        return x / y;
    int64_t remainder = x % y;
    return opcode == AB_OP_MOD && remainder != 0 && (remainder < 0) != (y < 0) ? remainder + y : remainder;
}

AB_DEVICE uint64_t operate_on_integers(int opcode, int dtype, uint64_t x, uint64_t y) {
    bool has_sign = is_signed(dtype), negative = has_sign && int64_t(x) < 0;
    bool less = has_sign ? int64_t(x) < int64_t(y) : x < y;
    switch (opcode) {
    case AB_OP_NEG: return 0 - x;
    case AB_OP_ABS: return negative ? 0 - x : x;
    case AB_OP_SIGN: return negative ? ~uint64_t(0) : x != 0;
    case AB_OP_RELU: return negative ? 0 : x;
    case AB_OP_ADD: return x + y;
    case AB_OP_SUB: return x - y;
    case AB_OP_MUL: return x * y;
    case AB_OP_MIN: return less ? x : y;
    case AB_OP_MAX: return less ? y : x;
    case AB_OP_EQUAL: return x == y;
    case AB_OP_LESS: return less;
    case AB_OP_LESS_EQUAL: return less || x == y;
    case AB_OP_NOT: return dtype == AB_BOOL ? !x : ~x;
    case AB_OP_AND: return x & y;
    case AB_OP_OR: return x | y;
    case AB_OP_XOR: return x ^ y;
    default: return divide(opcode, has_sign, int64_t(x), int64_t(y));
    }
}

template <class F> AB_DEVICE double operate_as(int opcode, double x, double y) {
    F result[] = {F(x)};
    operate(opcode, result, {F(y)});
    return result[0];
}

AB_DEVICE int64_t saturate(int dtype, double number) {
    if (dtype == AB_BOOL)
        return number != 0;
    if (isnan(number))
        return 0;
    if (dtype == AB_UINT64)
        return int64_t(__double2ull_rz(number));
    return max(least_integer(dtype), min(greatest_integer(dtype), int64_t(__double2ll_rz(number))));
}

AB_DEVICE Value cast(int from, int to, Value x) {
    if (!is_float(to))
        return integer(is_float(from) ? saturate(to, x.real) : wrap(to, x.integer));
    if (to == AB_FLOAT64)
        return is_float(from) ? x : real(from == AB_UINT64 ? double(uint64_t(x.integer)) : double(x.integer));
    return real(round_to(to, is_float(from)      ? float(x.real)
                             : from == AB_UINT64 ? float(uint64_t(x.integer))
                                                 : float(x.integer)));
}

AB_DEVICE Value load_value(int dtype, const void *base, int64_t offset) {
    if (dtype == AB_FLOAT64)
        return real(static_cast<const double *>(base)[offset]);
    return is_float(dtype) ? real(load_float(dtype, base, offset))
                           : integer(load_integer(dtype, base, offset));
}

// Evaluates an instruction that has no arguments: an input, an index or a constant.
AB_DEVICE Value fetch(const ab_addresses &at, const ab_elementwise_args &args,
                      const ab_instruction &instruction) {
    int64_t number = instruction.immediate.integer, index = thread_index();
    if (instruction.opcode == AB_OP_INPUT)
        return load_value(instruction.dtype, at.inputs[number],
                          offset_of(args.axes, args.strides[number], index));
    if (instruction.opcode == AB_OP_INDEX) {
        int64_t found = 0;
        for_each_axis(args.axes, index,
                      [&](int axis, int64_t position) { found = axis == number ? position : found; });
        return integer(found);
    }
    if (!is_float(instruction.dtype))
        return integer(wrap(instruction.dtype, number));
    return real(instruction.dtype == AB_FLOAT64 ? instruction.immediate.real
                                                : float(instruction.immediate.real));
}

// Evaluates an instruction whose first argument has the type `given`.
AB_DEVICE Value compute(const ab_instruction &instruction, int given, Value x, Value y, Value z) {
    if (instruction.opcode == AB_OP_CAST)
        return cast(given, instruction.dtype, x);
    if (instruction.opcode == AB_OP_SELECT)
        return x.integer ? y : z;
    if (!is_float(given))
        return integer(
            wrap(instruction.dtype, operate_on_integers(instruction.opcode, given, x.integer, y.integer)));
    double result = given == AB_FLOAT64 ? operate_as<double>(instruction.opcode, x.real, y.real)
                                        : operate_as<float>(instruction.opcode, x.real, y.real);
    return instruction.dtype == AB_BOOL ? integer(result != 0) : real(result);
}

AB_KERNEL(elementwise_any, ab_elementwise_args, AB_ELEMENTWISE_THREADS) {
    int64_t index = thread_index();
    if (index >= args.count)
        return;
    const ab_instruction *instructions = args.expression.instructions;
    Value *values = shared_memory<Value>() + threadIdx.x, result = {};
    pdl_wait();
    for (int i = 0; i < args.expression.count; i++) {
        auto argument = [&](int n) { return values[instructions[i].arguments[n] * AB_ELEMENTWISE_THREADS]; };
        if (instructions[i].opcode < AB_OP_CAST)
            result = fetch(at, args, instructions[i]);
        else
            result = compute(instructions[i], instructions[instructions[i].arguments[0]].dtype, argument(0),
                             argument(1), argument(2));
        values[i * AB_ELEMENTWISE_THREADS] = result;
    }
    int dtype = instructions[args.expression.count - 1].dtype;
    if (dtype == AB_FLOAT64)
        static_cast<double *>(at.output)[index] = result.real;
    else if (is_float(dtype))
        store_float(dtype, at.output, index, float(result.real));
    else
        store_integer(dtype, at.output, index, result.integer);
}
