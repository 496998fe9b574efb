// The interpreter of elementwise programs whose every value fits a float32. It runs the code of
// select/vector_code.c on an accumulator of 8 or 16 elements, so that decoding costs little for each.
//
// A thread first starts the loads of all its inputs, into its own column of shared memory, where the code can
// index them. No thread reads another's column, so there are no barriers.
#include "backends/cuda/kernels/arch/mma.cuh"
#include "backends/cuda/kernels/bytes.cuh"
#include "backends/cuda/kernels/elementwise/chunks.cuh"
#include "backends/cuda/kernels/elementwise/element.cuh"
#include "backends/cuda/kernels/elementwise/operate.cuh"

constexpr int THREADS = AB_ELEMENTWISE_THREADS;

// Bool and the 8-bit integers, which are carried as floats too.
struct ByteType {
    float least, greatest;
    uint32_t top_bits; // flipping these adds 128 to signed bytes

    AB_DEVICE explicit ByteType(int dtype)
        : least(dtype == AB_INT8 ? INT8_MIN : 0), greatest(dtype == AB_BOOL ? 1 : least + UINT8_MAX),
          top_bits(dtype == AB_INT8 ? 0x80808080 : 0) {
    }

    AB_DEVICE float value_of(uint32_t word, int i) const {
        return fminf(Bytes<4>{word ^ top_bits}.plus_2_to_23(i) - (0x1p23F - least), greatest);
    }

    // Adding 0 turns -0 into it.
    AB_DEVICE float cast(float x) const {
        return greatest == 1 ? float(x != 0) : x != x ? 0 : truncf(fminf(fmaxf(x, least), greatest)) + 0.0F;
    }
};

// Calls `use` with a value of the float type, or with a ByteType.
template <class Use> AB_DEVICE void with_type(int dtype, Use use) {
    switch (dtype) {
    case AB_FLOAT16: use(f16()); break;
    case AB_BFLOAT16: use(bf16()); break;
    case AB_FLOAT32: use(float()); break;
    default: use(ByteType(dtype));
    }
}

template <int CHUNKS> struct Machine {
    static constexpr int COUNT = CHUNKS * AB_VEC8;

    const ab_addresses &at;
    const ab_vector_code_args &args;
    float accumulator[COUNT];

    static AB_DEVICE uint32_t first_element(int chunk) {
        return first_of_chunk<CHUNKS>(chunk);
    }

    // A chunk of float32 takes two slots, and one of any other type takes one.
    static AB_DEVICE uint4 *slot_at(int slot, int chunk) {
        return shared_memory<uint4>() + (slot * CHUNKS + chunk) * THREADS + threadIdx.x;
    }

    static AB_DEVICE void save(int slot, int chunk, const float *values) {
#pragma unroll
        for (int half = 0; half < 2; half++, values += 4)
            *reinterpret_cast<float4 *>(slot_at(slot + half, chunk)) = {values[0], values[1], values[2],
                                                                        values[3]};
    }

    template <class T> static AB_DEVICE float element_at(T type, const void *base, int32_t offset) {
        if constexpr (is_same<T, ByteType>)
            return type.value_of(static_cast<const uint8_t *>(base)[offset], 0);
        else
            return widen(static_cast<const T *>(base)[offset]);
    }

    // Loads a chunk element by element. It may run over the end of a row, or of the tensor.
    AB_DEVICE void collect(const ab_vector_input &from, int chunk, const Position &first) const {
        int32_t offsets[AB_VEC8] = {first.offset(from)};
        uint32_t column = first.along[0], row = first.along[1];
        const int32_t to_next_row = from.strides[1] - int32_t(args.space.dims[0].value * from.strides[0]);
#pragma unroll
        for (int i = 1; i < AB_VEC8; i++) {
            offsets[i] = offsets[i - 1] + from.strides[0];
            if (++column < args.space.dims[0].value)
                continue;
            column = 0;
            // Rows may be as short as an image's three channels, and a Position takes several divisions.
            offsets[i] = ++row < args.space.dims[1].value
                             ? offsets[i] + to_next_row
                             : Position(args.space, first_element(chunk) + i).offset(from);
        }
        float values[AB_VEC8];
        with_type(from.dtype, [&](auto type) {
#pragma unroll
            for (int i = 0; i < AB_VEC8; i++)
                values[i] = element_at(type, at.inputs[from.input], offsets[i]);
        });
        save(from.slot, chunk, values);
    }

    AB_DEVICE void fetch_chunk(int chunk) const {
        const Position first(args.space, first_element(chunk));
#pragma unroll 1
        for (int i = 0; i < args.whole_inputs; i++) {
            const ab_vector_input &from = args.inputs[i];
            const uint32_t to = shared_address(slot_at(from.slot, chunk));
            const int32_t offset = first.offset(from);
            if (from.dtype == AB_FLOAT32) {
                cp_async_cached<AB_VECTOR_BYTES>(to, input<float>(at, from.input) + offset);
                cp_async_cached<AB_VECTOR_BYTES>(shared_address(slot_at(from.slot + 1, chunk)),
                                                 input<float>(at, from.input) + offset + 4);
            } else if (!is_float(from.dtype)) {
                cp_async_cached<AB_VEC8>(to, input<uint8_t>(at, from.input) + offset);
            } else {
                cp_async_cached<AB_VECTOR_BYTES>(to, input<uint16_t>(at, from.input) + offset);
            }
        }
    }

    AB_DEVICE void fetch_inputs() const {
#pragma unroll
        for (int chunk = 0; chunk < CHUNKS; chunk++)
            fetch_chunk(chunk);
        cp_async_commit();
#pragma unroll 1
        for (int i = args.whole_inputs * CHUNKS; i < args.input_count * CHUNKS; i++)
            collect(args.inputs[i / CHUNKS], i % CHUNKS, Position(args.space, first_element(i % CHUNKS)));
        cp_async_wait<0>();
    }

    template <class T> static AB_DEVICE void read_slot(int slot, float (&values)[COUNT]) {
        constexpr int WIDTH = AB_VECTOR_BYTES / sizeof(T);
#pragma unroll
        for (int first = 0; first < COUNT; first += WIDTH) {
            const auto vector = *reinterpret_cast<const Vec<T, WIDTH> *>(
                slot_at(slot + first % AB_VEC8 / WIDTH, first / AB_VEC8));
#pragma unroll
            for (int i = 0; i < WIDTH; i++)
                values[first + i] = vector[i];
        }
    }

    static AB_DEVICE void read_bytes(ByteType type, int slot, float (&values)[COUNT]) {
#pragma unroll
        for (int i = 0; i < COUNT; i++)
            values[i] = type.value_of(
                reinterpret_cast<const uint32_t *>(slot_at(slot, i / AB_VEC8))[i / 4 % 2], i % 4);
    }

    static AB_DEVICE void read(const ab_vector_operand &operand, float (&values)[COUNT]) {
        if (operand.dtype == AB_FLOAT16)
            read_slot<f16>(operand.slot, values);
        else if (operand.dtype == AB_FLOAT32)
            read_slot<float>(operand.slot, values);
        else if (operand.dtype == AB_BFLOAT16)
            read_slot<bf16>(operand.slot, values);
        else if (operand.dtype != AB_DTYPE_NONE)
            read_bytes(ByteType(operand.dtype), operand.slot, values);
        else
            transform(values, [&](float) { return operand.constant; });
    }

    AB_DEVICE void execute(const ab_vector_instruction &instruction) {
        float operand[COUNT];
        if (instruction.loads)
            read(instruction.first, accumulator);
        if (instruction.opcode == AB_OP_CAST) {
            with_type(instruction.dtype, [&](auto type) {
                using T = decltype(type);
                if constexpr (is_same<T, ByteType>)
                    transform(accumulator, [&](float x) { return type.cast(x); });
                else
                    transform(accumulator, [](float x) { return widen(narrow<T>(x)); });
            });
        } else if (instruction.opcode != AB_OP_INPUT) {
            read(instruction.second, operand);
            // The commonest two skip the jump table.
            if (instruction.opcode == AB_OP_MUL) {
                operate(AB_OP_MUL, accumulator, operand);
            } else if (instruction.opcode == AB_OP_ADD) {
                operate(AB_OP_ADD, accumulator, operand);
            } else if (instruction.opcode == AB_OP_SELECT) {
                float condition[COUNT];
                read(instruction.condition, condition);
#pragma unroll
                for (int i = 0; i < COUNT; i++)
                    accumulator[i] =
                        (condition[i] != 0) == instruction.keeps_if ? accumulator[i] : operand[i];
            } else {
                operate(instruction.opcode, accumulator, operand);
            }
        }
        if (instruction.saves)
#pragma unroll
            for (int chunk = 0; chunk < CHUNKS; chunk++)
                save(instruction.result_slot, chunk, accumulator + chunk * AB_VEC8);
    }

    template <class T> AB_DEVICE void store(T type, int chunk) const {
        const uint32_t first = first_element(chunk);
        const int count = int(args.space.count - first);
        float values[AB_VEC8];
#pragma unroll
        for (int i = 0; i < AB_VEC8; i++)
            values[i] = accumulator[chunk * AB_VEC8 + i];
        if constexpr (is_same<T, ByteType>) // the low bits of 1.5 * 2^23 plus an integer are that integer's
            store_bytes(static_cast<uint8_t *>(at.output) + first, count, low_bytes<AB_VEC8>([&](int i) {
                            return __float_as_uint(type.cast(values[i]) + 0x1.8p23F);
                        }));
        else
            store_vec(static_cast<T *>(at.output) + first, count, values);
    }

    AB_DEVICE void run() {
        if (first_element(0) >= args.space.count)
            return;
        pdl_wait();
        fetch_inputs();
#pragma unroll 1
        for (int i = 0; i < args.instruction_count; i++)
            execute(args.instructions[i]);
        with_type(args.output_dtype, [&](auto type) {
#pragma unroll
            for (int chunk = 0; chunk < CHUNKS; chunk++)
                store(type, chunk);
        });
    }
};

AB_KERNEL(elementwise_8, ab_vector_code_args, THREADS) {
    Machine<1>{at, args}.run();
}

AB_KERNEL(elementwise_16, ab_vector_code_args, THREADS, 6) {
    Machine<2>{at, args}.run();
}
