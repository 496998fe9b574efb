// The interpreter of elementwise programs whose every value fits a float32. It runs the code of
// select/vector_code.c on an accumulator of 8 or 16 elements, so that decoding costs little for each.
//
// A thread first starts the loads of all its inputs, into its own column of shared memory, where the code can
// index them. No thread reads another's column, so there are no barriers.
#include "backends/cuda/kernels/arch/mma.cuh"
#include "backends/cuda/kernels/elementwise/chunks.cuh"
#include "backends/cuda/kernels/elementwise/element.cuh"
#include "backends/cuda/kernels/elementwise/operate.cuh"

constexpr int THREADS = AB_ELEMENTWISE_THREADS;

template <int CHUNKS> struct Machine {
    static constexpr int COUNT = CHUNKS * AB_VEC8;

    const ab_addresses &at;
    const ab_vector_code_args &args;
    float accumulator[COUNT];

    static AB_DEVICE uint32_t first_element(int chunk) {
        return first_of_chunk<CHUNKS>(chunk);
    }

    // A chunk of bool or a half type takes one slot, and one of float32 takes two.
    static AB_DEVICE uint4 *slot_at(int slot, int chunk) {
        return shared_memory<uint4>() + (slot * CHUNKS + chunk) * THREADS + threadIdx.x;
    }

    static AB_DEVICE void save(int slot, int chunk, const float *values) {
#pragma unroll
        for (int half = 0; half < 2; half++, values += 4)
            *reinterpret_cast<float4 *>(slot_at(slot + half, chunk)) = {values[0], values[1], values[2],
                                                                        values[3]};
    }

    template <class T> static AB_DEVICE float element_at(const void *base, int32_t offset) {
        if constexpr (sizeof(T) == 1)
            return static_cast<const T *>(base)[offset] != 0;
        else
            return widen(static_cast<const T *>(base)[offset]);
    }

    // Loads a chunk element by element. It may run over the end of a row, or of the tensor.
    AB_DEVICE void collect(const ab_vector_input &from, int chunk, const Position &first) const {
        int32_t offsets[AB_VEC8] = {first.offset(from)};
        uint32_t column = first.along[0];
#pragma unroll
        for (int i = 1; i < AB_VEC8; i++) {
            offsets[i] = offsets[i - 1] + from.strides[0];
            if (++column == args.space.dims[0].value)
                offsets[i] = Position(args.space, first_element(chunk) + i).offset(from), column = 0;
        }
        float values[AB_VEC8];
        with_float_type(from.dtype, [&](auto element) {
#pragma unroll
            for (int i = 0; i < AB_VEC8; i++)
                values[i] = element_at<decltype(element)>(at.inputs[from.input], offsets[i]);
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
            } else if (from.dtype == AB_BOOL) {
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

    static AB_DEVICE void read_bools(int slot, float (&values)[COUNT]) {
#pragma unroll
        for (int i = 0; i < COUNT; i++)
            values[i] = (reinterpret_cast<const uint32_t *>(slot_at(slot, i / AB_VEC8))[i / 4 % 2] &
                         0xffU << i % 4 * 8) != 0;
    }

    static AB_DEVICE void read(const ab_vector_operand &operand, float (&values)[COUNT]) {
        if (operand.dtype == AB_FLOAT16)
            read_slot<f16>(operand.slot, values);
        else if (operand.dtype == AB_FLOAT32)
            read_slot<float>(operand.slot, values);
        else if (operand.dtype == AB_BFLOAT16)
            read_slot<bf16>(operand.slot, values);
        else if (operand.dtype == AB_BOOL)
            read_bools(operand.slot, values);
        else
            transform(values, [&](float) { return operand.constant; });
    }

    AB_DEVICE void execute(const ab_vector_instruction &instruction) {
        float operand[COUNT];
        if (instruction.loads)
            read(instruction.first, accumulator);
        if (instruction.opcode == AB_OP_CAST) {
            with_float_type(instruction.dtype, [&](auto element) {
                using T = decltype(element);
                if constexpr (sizeof(T) == 1)
                    transform(accumulator, [](float x) { return float(x != 0); });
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

    template <class T> AB_DEVICE void store(int chunk) const {
        const int count = int(args.space.count - first_element(chunk));
        T *to = static_cast<T *>(at.output) + first_element(chunk);
        float values[AB_VEC8];
#pragma unroll
        for (int i = 0; i < AB_VEC8; i++) {
            values[i] = accumulator[chunk * AB_VEC8 + i];
            if constexpr (sizeof(T) == 1)
                if (i < count)
                    to[i] = values[i] != 0;
        }
        if constexpr (sizeof(T) > 1)
            store_vec(to, count, values);
    }

    AB_DEVICE void run() {
        if (first_element(0) >= args.space.count)
            return;
        pdl_wait();
        fetch_inputs();
#pragma unroll 1
        for (int i = 0; i < args.instruction_count; i++)
            execute(args.instructions[i]);
        with_float_type(args.output_dtype, [&](auto element) {
#pragma unroll
            for (int chunk = 0; chunk < CHUNKS; chunk++)
                store<decltype(element)>(chunk);
        });
    }
};

AB_KERNEL(elementwise_8, ab_vector_code_args, THREADS) {
    Machine<1>{at, args}.run();
}

AB_KERNEL(elementwise_16, ab_vector_code_args, THREADS, 6) {
    Machine<2>{at, args}.run();
}
