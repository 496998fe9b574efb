// Recurrent layers, as a persistent kernel: one launch takes all the time steps, with the weights in
// registers.
//
// A team of blocks works on a few rows. Each block has some of the hidden units, with all their gates, and
// after each time step the blocks exchange their parts of the state. A thread multiplies a run of the state
// by four columns of the weights, and then finishes one unit of one row. A row's arithmetic depends only on
// the layer's size and the chip.
#include "backends/cuda/kernels/arch/tma.cuh"
#include "backends/cuda/kernels/recurrent/cell.cuh"

constexpr int THREADS = AB_RECURRENT_THREADS, QUAD = 4, HELD = AB_RECURRENT_HELD;

// The state of ROWS rows, in shared memory. There are two copies, so that a block may receive the next state
// while it still reads this one. None can run further ahead, since it needs every block's part.
template <int ROWS> struct Exchange {
    const ab_addresses &at;
    const ab_recurrent_args &args;
    const int member = blockIdx.y + blockIdx.z, size = ROWS * args.state_pitch;
    uint32_t count = 0; // of the exchanges so far

    AB_DEVICE float *state() const {
        return shared_memory<float>() + count % 2 * size;
    }

    static AB_DEVICE MBarrier &arrival(int copy) {
        __shared__ MBarrier barriers[2];
        return barriers[copy];
    }

    AB_DEVICE void start() const {
        for (int i = threadIdx.x; i < 2 * size; i += THREADS)
            shared_memory<float>()[i] = 0;
#if __CUDA_ARCH__ >= 900
        if (threadIdx.x < 2)
            arrival(threadIdx.x).init(1);
#endif
        if (gridDim.z > 1)
            cluster_sync();
        else
            __syncthreads();
    }

    // Four neighbouring threads join their values into a vector, and divide its recipients among them.
    AB_DEVICE void within_cluster(bool is_owner, int place, float value) const {
#if __CUDA_ARCH__ >= 900
        MBarrier &barrier = arrival(count % 2);
        float quad[QUAD];
#pragma unroll
        for (int i = 0; i < QUAD; i++)
            quad[i] = __shfl_sync(ALL_LANES, value, i, QUAD);
        if (is_owner)
            for (int rank = threadIdx.x % QUAD; rank < gridDim.z; rank += QUAD)
                barrier.send(rank, shared_address(state() + place - threadIdx.x % QUAD), quad);
        if (threadIdx.x == THREADS - 1)
            barrier.arrive_expecting(ROWS * args.block_units * gridDim.z * sizeof(float));
        __syncthreads(); // the partial sums have been read; this costs nothing while the state travels
        barrier.await((count - 1) / 2 % 2);
#endif
    }

    // The launch is cooperative, so all the blocks that this waits for are running.
    AB_DEVICE void through_global_memory(bool is_owner, int place, float value) const {
        uint32_t *room =
            const_cast<uint32_t *>(input<uint32_t>(at, AB_RECURRENT_ROOM)) + blockIdx.x * args.room_pitch;
        float *copy = reinterpret_cast<float *>(room) + AB_RECURRENT_COUNTER_WORDS + count % 2 * size;
        if (is_owner)
            copy[place] = value;
        __syncthreads();
        if (threadIdx.x == 0) {
            // The release publishes the block's values, and the acquire receives the team's.
            asm volatile("red.release.gpu.global.add.u32 [%0], 1;" ::"l"(room) : "memory");
            for (uint32_t arrived = count * gridDim.y - 1; int32_t(arrived - count * gridDim.y) < 0;)
                asm volatile("ld.acquire.gpu.global.u32 %0, [%1];" : "=r"(arrived) : "l"(room) : "memory");
        }
        __syncthreads();
        for (int i = threadIdx.x; i < size / QUAD; i += THREADS)
            reinterpret_cast<float4 *>(state())[i] = __ldcg(reinterpret_cast<const float4 *>(copy) + i);
        __syncthreads();
    }

    // Gives every block the next state. Each owner of a unit supplies the `value` at its `place`.
    AB_DEVICE void share(bool is_owner, int place, float value) {
        count++;
        if (gridDim.z > 1) {
            within_cluster(is_owner, place, value);
        } else if (gridDim.y > 1) {
            through_global_memory(is_owner, place, value);
        } else {
            if (is_owner)
                state()[place] = value;
            __syncthreads();
        }
    }
};

// A thread's share of the product of the state and the weights.
template <int ROWS> struct Projection {
    const ab_recurrent_args &args;
    const int columns = args.gates * args.block_units, column = threadIdx.x % (columns / QUAD) * QUAD;
    const int part = threadIdx.x / (columns / QUAD), first = part * args.part_units;
    float *const partial_sums =
        shared_memory<float>() + 2 * ROWS * args.state_pitch; // [parts, ROWS, columns]
    const float *weights = nullptr;                           // NULL if it has none
    float4 held[HELD];

    AB_DEVICE float4 load(int k) const {
        return weights && k < args.part_units && first + k < args.units
                   ? *reinterpret_cast<const float4 *>(weights + (first + k) * args.weights[0])
                   : float4{};
    }

    AB_DEVICE void start(const ab_addresses &at, int first_unit) {
        const int unit = first_unit + column % args.block_units;
        if (part < args.parts && unit < args.units)
            weights =
                input<float>(at, AB_RECURRENT_WEIGHTS) + column / args.block_units * args.weights[1] + unit;
#pragma unroll
        for (int k = 0; k < HELD; k++)
            held[k] = load(k);
    }

    AB_DEVICE void add_quad(float (&sums)[ROWS][QUAD], const float *state, const float4 *of_weights) const {
#pragma unroll
        for (int row = 0; row < ROWS; row++) {
            const auto h = *reinterpret_cast<const Vec<float, QUAD> *>(state + row * args.state_pitch);
#pragma unroll
            for (int k = 0; k < QUAD; k++) {
                const float weight[] = {of_weights[k].x, of_weights[k].y, of_weights[k].z, of_weights[k].w};
#pragma unroll
                for (int i = 0; i < QUAD; i++)
                    sums[row][i] = fmaf(h[k], weight[i], sums[row][i]);
            }
        }
    }

    // The weights that the registers have no room for come from L2 every time.
    AB_DEVICE void multiply(const float *state) const {
        if (part < args.parts) {
            float sums[ROWS][QUAD] = {};
#pragma unroll
            for (int k = 0; k < HELD; k += QUAD)
                add_quad(sums, state + first + k, held + k);
#pragma unroll 2
            for (int k = HELD; k < args.part_units; k += QUAD) {
                const float4 loaded[] = {load(k), load(k + 1), load(k + 2), load(k + 3)};
                add_quad(sums, state + first + k, loaded);
            }
#pragma unroll
            for (int row = 0; row < ROWS; row++)
                *reinterpret_cast<Vec<float, QUAD> *>(partial_sums + (part * ROWS + row) * columns + column) =
                    narrow_vec<float>(sums[row]);
        }
        __syncthreads();
    }

    AB_DEVICE void collect(int row, int unit, float (&sums)[MOST_GATES]) const {
        transform(sums, [](float) { return 0.0F; });
#pragma unroll 4
        for (int each = 0; each < args.parts; each++)
#pragma unroll
            for (int gate = 0; gate < MOST_GATES; gate++)
                if (gate < args.gates)
                    sums[gate] +=
                        partial_sums[(each * ROWS + row) * columns + gate * args.block_units + unit];
    }
};

template <int ROWS> struct Layer {
    const ab_addresses &at;
    const ab_recurrent_args &args;
    Exchange<ROWS> exchange{at, args};
    Projection<ROWS> projection{args};
    const int own_row = threadIdx.x / args.block_units, own_unit = threadIdx.x % args.block_units;
    const int unit = exchange.member * args.block_units + own_unit;

    // Returns 0 for a row that does not exist, or whose length is out of range.
    AB_DEVICE int length_of(int64_t row) const {
        const int32_t *lengths = input<int32_t>(at, AB_RECURRENT_LENGTHS);
        const int length = row >= args.rows ? 0 : lengths ? lengths[row] : args.times;
        if (length >= 0 && length <= args.times)
            return length;
        raise_fault(at, args.fault.row_axis < 0 ? 0 : row, args.fault.tag);
        return 0;
    }

    AB_DEVICE Unit initial(int64_t row) const {
        auto read = [&](int position, int64_t of_row) {
            return at.inputs[position] ? input<float>(at, position)[of_row * args.units + unit] : 0;
        };
        const bool is_lstm = args.params.cell == AB_CELL_LSTM;
        return {read(AB_RECURRENT_STATE, row),
                is_lstm ? read(AB_RECURRENT_CELLS, row) : 0,
                {read(AB_RECURRENT_EXTRA, 0), is_lstm ? read(AB_RECURRENT_EXTRA, 1) : 0,
                 is_lstm ? read(AB_RECURRENT_EXTRA, 2) : 0}};
    }

    AB_DEVICE void load_x(float (&x)[MOST_GATES], int64_t row, int time) const {
        const float *from = input<float>(at, AB_RECURRENT_X) + row * args.x[0] + time * args.x[1] + unit;
#pragma unroll
        for (int gate = 0; gate < MOST_GATES; gate++)
            if (gate < args.gates)
                x[gate] = from[gate * args.units];
    }

    // Shares this thread's `value` of the state, and gives its unit's projections of the whole.
    AB_DEVICE void project(float value, bool is_active, float (&sums)[MOST_GATES]) {
        exchange.share(own_row < ROWS, own_row * args.state_pitch + unit, value);
        projection.multiply(exchange.state());
        if (is_active)
            projection.collect(own_row, own_unit, sums);
    }

    AB_DEVICE void run_rows(int64_t first_row) {
        const int64_t row = first_row + own_row;
        const bool exists = own_row < ROWS && row < args.rows && unit < args.units;
        int steps = 0;
#pragma unroll
        for (int i = 0; i < ROWS; i++)
            steps = max(steps, length_of(first_row + i));
        const int length = exists ? length_of(row) : 0, direction = args.params.reverse ? -1 : 1;
        float *output = static_cast<float *>(at.output) + row * (args.times + 2) * args.units + unit;
        Unit own = length > 0 ? initial(row) : Unit{};
        // A GRU that resets before it multiplies takes two turns for each time step.
        const bool has_reset_turn = args.params.cell == AB_CELL_GRU;
        bool resets = has_reset_turn;
        float x[MOST_GATES], sums[MOST_GATES], shared = own.hidden;
#pragma unroll 1
        for (int step = 0, time = args.params.reverse ? length - 1 : 0; step < steps;
             resets ^= has_reset_turn) {
            if (step < length)
                load_x(x, row, time);
            if (step + 2 < length)
                prefetch_x(row, time + 2 * direction);
            project(shared, step < length, sums);
            if (step < length)
                with_cell_activations(args, [&](auto activate) {
                    if (resets) {
                        shared = own.reset(activate, x, sums);
                    } else {
                        own.advance(args.params, activate, x, sums);
                        shared = output[int64_t(time) * args.units] = own.hidden;
                    }
                });
            if (!resets)
                step++, time += direction;
        }
        for (int64_t time = length; exists && time < args.times + 2; time++)
            output[time * args.units] = time < args.times ? 0 : time == args.times ? own.hidden : own.cell;
    }

    AB_DEVICE void prefetch_x(int64_t row, int time) const {
        if (own_unit % 8 < args.gates)
            prefetch(input<float>(at, AB_RECURRENT_X) + row * args.x[0] + time * args.x[1] +
                     own_unit % 8 * args.units + unit);
    }

    AB_DEVICE void run() {
        exchange.start();
        if (!args.constant_weights)
            pdl_wait_alone();
        projection.start(at, exchange.member * args.block_units);
        if (args.constant_weights)
            pdl_wait_alone();
#pragma unroll 1
        for (int64_t first_row = int64_t(blockIdx.x) * ROWS; first_row < args.rows;
             first_row += int64_t(gridDim.x) * ROWS)
            run_rows(first_row);
        if (gridDim.z > 1)
            cluster_sync();
    }
};

AB_KERNEL(recurrent_one_row, ab_recurrent_args, THREADS, 1) {
    Layer<1>{at, args}.run();
}

AB_KERNEL(recurrent_rows, ab_recurrent_args, THREADS, 1) {
    Layer<AB_RECURRENT_ROWS>{at, args}.run();
}
