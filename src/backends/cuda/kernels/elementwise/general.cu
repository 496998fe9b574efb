// The interpreter of elementwise programs of any types and sizes. A thread has a few elements of one row,
// which share the decoding of each instruction. Registers cannot be indexed, so values live in shared memory,
// a column for each thread.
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

// Calls `use` with the function of two integers of `dtype` that `opcode` stands for.
template <class Use> AB_DEVICE void with_integer_operation(int opcode, int dtype, Use use) {
    using U = uint64_t;
    const bool has_sign = is_signed(dtype);
    const U bias = U(has_sign) << 63; // flipping the sign bit makes signed order unsigned
    auto less = [=](U x, U y) { return (x ^ bias) < (y ^ bias); };
    switch (opcode) {
    case AB_OP_NEG: return use([](U x, U) { return 0 - x; });
    case AB_OP_ABS: return use([=](U x, U) { return less(x, 0) ? 0 - x : x; });
    case AB_OP_SIGN: return use([=](U x, U) { return less(x, 0) ? ~U(0) : x != 0; });
    case AB_OP_RELU: return use([=](U x, U) { return less(x, 0) ? 0 : x; });
    case AB_OP_ADD: return use([](U x, U y) { return x + y; });
    case AB_OP_SUB: return use([](U x, U y) { return x - y; });
    case AB_OP_MUL: return use([](U x, U y) { return x * y; });
    case AB_OP_MIN: return use([=](U x, U y) { return less(x, y) ? x : y; });
    case AB_OP_MAX: return use([=](U x, U y) { return less(x, y) ? y : x; });
    case AB_OP_EQUAL: return use([](U x, U y) { return x == y; });
    case AB_OP_LESS: return use(less);
    case AB_OP_LESS_EQUAL: return use([=](U x, U y) { return !less(y, x); });
    case AB_OP_NOT: return use([=](U x, U) { return dtype == AB_BOOL ? !x : ~x; });
    case AB_OP_AND: return use([](U x, U y) { return x & y; });
    case AB_OP_OR: return use([](U x, U y) { return x | y; });
    case AB_OP_XOR: return use([](U x, U y) { return x ^ y; });
    default: return use([=](U x, U y) { return divide(opcode, has_sign, int64_t(x), int64_t(y)); });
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

AB_DEVICE Value constant(const ab_instruction &instruction) {
    if (!is_float(instruction.dtype))
        return integer(wrap(instruction.dtype, instruction.immediate.integer));
    return real(instruction.dtype == AB_FLOAT64 ? instruction.immediate.real
                                                : float(instruction.immediate.real));
}

// A thread's elements are `row_threads` apart, so that a warp's accesses are coalesced.
struct Interpreter {
    const ab_addresses &at;
    const ab_elementwise_args &args;
    const int count =
        args.run - (position_along(args.last_axis) + (args.run - 1) * args.row_threads >= args.row_length);

    AB_DEVICE int64_t position_along(int wanted) const {
        int64_t found = 0;
        for_each_axis(args.axes, thread_index(),
                      [&](int axis, int64_t position) { found = axis == wanted ? position : found; });
        return found;
    }

    AB_DEVICE Value &value(int instruction, int n) const {
        return shared_memory<Value>()[(instruction * args.run + n) * AB_ELEMENTWISE_THREADS + threadIdx.x];
    }

    // Sets each element's value of an instruction to `make(n)`.
    template <class Make> AB_DEVICE void define(int instruction, Make make) const {
#pragma unroll 1
        for (int n = 0; n < count; n++)
            value(instruction, n) = make(n);
    }

    // All the loads are issued before any is awaited.
    AB_DEVICE void load_together(int instruction, const Value *from, int64_t step) const {
        Value loaded[AB_LONGEST_RUN];
#pragma unroll
        for (int n = 0; n < AB_LONGEST_RUN; n++)
            if (n < count)
                loaded[n] = from[n * step];
#pragma unroll
        for (int n = 0; n < AB_LONGEST_RUN; n++)
            if (n < count)
                value(instruction, n) = loaded[n];
    }

    // Evaluates an instruction that has no arguments: an input, an index or a constant.
    AB_DEVICE void fetch(int i, const ab_instruction &instruction) const {
        const int number = int(instruction.immediate.integer), dtype = instruction.dtype;
        if (instruction.opcode == AB_OP_INPUT) {
            const int64_t first = offset_of(args.axes, args.strides[number], thread_index());
            const int64_t step = args.strides[number].along[args.last_axis] * args.row_threads;
            const void *base = at.inputs[number];
            if (dtype == AB_INT64)
                load_together(i, static_cast<const Value *>(base) + first, step);
            else
                define(i, [=](int n) { return load_value(dtype, base, first + n * step); });
        } else if (instruction.opcode == AB_OP_INDEX) {
            const int64_t first = position_along(number),
                          step = number == args.last_axis ? args.row_threads : 0;
            define(i, [=](int n) { return integer(first + n * step); });
        } else {
            define(i, [same = constant(instruction)](int) { return same; });
        }
    }

    AB_DEVICE void compute(int i, const ab_instruction &instruction) const {
        const int x = instruction.arguments[0], y = instruction.arguments[1], z = instruction.arguments[2];
        const int opcode = instruction.opcode, dtype = instruction.dtype,
                  given = args.expression.instructions[x].dtype;
        if (opcode == AB_OP_CAST) {
            define(i, [&](int n) { return cast(given, dtype, value(x, n)); });
        } else if (opcode == AB_OP_SELECT) {
            define(i, [&](int n) { return value(value(x, n).integer ? y : z, n); });
        } else if (is_float(given)) {
            define(i, [&](int n) {
                const double a = value(x, n).real, b = value(y, n).real;
                const double result =
                    given == AB_FLOAT64 ? operate_as<double>(opcode, a, b) : operate_as<float>(opcode, a, b);
                return dtype == AB_BOOL ? integer(result != 0) : real(result);
            });
        } else {
            with_integer_operation(opcode, given, [&](auto operation) {
                define(i,
                       [&](int n) { return integer(operation(value(x, n).integer, value(y, n).integer)); });
            });
            const bool is_comparison = dtype != given;
            if (integer_bits(dtype) < 64 && !is_comparison)
                define(i, [&](int n) { return integer(wrap(dtype, value(i, n).integer)); });
        }
    }

    AB_DEVICE void store(int i) const {
        const int dtype = args.expression.instructions[i].dtype;
        int64_t offset = offset_of(args.axes, args.output, thread_index());
#pragma unroll 1
        for (int n = 0; n < count; n++, offset += args.row_threads) {
            if (dtype == AB_FLOAT64)
                static_cast<Value *>(at.output)[offset] = value(i, n);
            else if (is_float(dtype))
                store_float(dtype, at.output, offset, float(value(i, n).real));
            else
                store_integer(dtype, at.output, offset, value(i, n).integer);
        }
    }
};

AB_KERNEL(elementwise_any, ab_elementwise_args, AB_ELEMENTWISE_THREADS) {
    if (thread_index() >= args.threads)
        return;
    const Interpreter interpreter{at, args};
    pdl_wait();
    for (int i = 0; i < args.expression.count; i++) {
        const ab_instruction &instruction = args.expression.instructions[i];
        if (instruction.opcode < AB_OP_CAST)
            interpreter.fetch(i, instruction);
        else
            interpreter.compute(i, instruction);
    }
    interpreter.store(args.expression.count - 1);
}
