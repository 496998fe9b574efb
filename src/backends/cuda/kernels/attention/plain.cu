// Attention for any type and head size, in scalar float32, with an online softmax.
#include "backends/cuda/kernels/attention/head.cuh"

// A warp has a few queries. Its threads take one key each for the scores, and then every 32nd column of the
// values, of which a block covers WIDTH.
template <class T, int WIDTH> struct Plain {
    static constexpr int QUERIES = AB_PLAIN_QUERIES / (AB_PLAIN_THREADS / AB_WARP);
    static constexpr int COLUMNS = WIDTH / AB_WARP, PITCH = WIDTH + 1;

    const ab_addresses &at;
    const ab_attention_args &args;
    Head<T> head{at, args, AB_PLAIN_QUERIES};
    const int lane = threadIdx.x % AB_WARP, warp_row = threadIdx.x / AB_WARP * QUERIES;
    const int first_column = blockIdx.y * WIDTH;
    float *const queries = shared_memory<float>();
    float *const keys = queries + AB_PLAIN_QUERIES * PITCH; // then the values
    OnlineSoftmax softmax[QUERIES];
    float accumulators[QUERIES][COLUMNS] = {};

    // Copies ROWS rows to shared memory, a column for each thread, or for several that take turns. What lies
    // outside `count` rows of `width` is 0.
    template <int ROWS>
    static AB_DEVICE void stage(float *to, const T *from, int64_t stride, int count, int width) {
        constexpr int ROW_STEP = AB_PLAIN_THREADS / WIDTH;
        static_assert(ROW_STEP * WIDTH == AB_PLAIN_THREADS && ROWS % ROW_STEP == 0);
        const int first_row = ROW_STEP > 1 ? threadIdx.x / WIDTH : 0;
        const uint32_t column = threadIdx.x - first_row * WIDTH;
#pragma unroll 16
        for (int i = 0; i < ROWS / ROW_STEP; i++) {
            int row = first_row + i * ROW_STEP;
            to[row * PITCH + column] =
                row < count && int(column) < width ? widen(from[row * stride + column]) : 0;
        }
    }

    AB_DEVICE void score(float (&scores)[QUERIES], int first_key) const {
        for (int first = 0; first < args.key_width; first += WIDTH) {
            int width = min(args.key_width - first, WIDTH);
            __syncthreads();
            stage<AB_PLAIN_QUERIES>(queries, head.q + head.first_query * args.q[1] + first, args.q[1],
                                    head.queries - head.first_query, width);
            stage<AB_PLAIN_KEYS>(keys, head.k + first_key * args.k[1] + first, args.k[1],
                                 head.keys - first_key, width);
            __syncthreads();
            for (int column = 0; column < width; column++)
#pragma unroll
                for (int i = 0; i < QUERIES; i++)
                    scores[i] = fmaf(queries[(warp_row + i) * PITCH + column], keys[lane * PITCH + column],
                                     scores[i]);
        }
    }

    AB_DEVICE void weigh(float (&scores)[QUERIES], int key) {
#pragma unroll
        for (int i = 0; i < QUERIES; i++) {
            int query = head.first_query + warp_row + i;
            const Masks masks = {at, args, head.sequence, head.number};
            float mask = masks.addend<T>(query, key);
            bool is_replaced = masks.is_replaced(query, key);
            float entry = key >= head.keys ? -INFINITY
                          : is_replaced    ? args.params.fill + mask
                                           : fmaf(scores[i], args.params.scale, mask);
            float factor = softmax[i].raise(args, warp_reduce(entry, Greatest()));
            scores[i] = softmax[i].weigh(args, entry);
            softmax[i].total += scores[i];
#pragma unroll
            for (float &sum : accumulators[i])
                sum *= factor;
        }
    }

    AB_DEVICE void add_values(const float (&weights)[QUERIES], int first_key) {
        __syncthreads();
        stage<AB_PLAIN_KEYS>(keys, head.v + first_key * args.v[1] + first_column, args.v[1],
                             head.keys - first_key, args.value_width - first_column);
        __syncthreads();
#pragma unroll 4
        for (int key = 0; key < AB_PLAIN_KEYS; key++)
#pragma unroll
            for (int i = 0; i < QUERIES; i++) {
                float weight = __shfl_sync(ALL_LANES, weights[i], key);
#pragma unroll
                for (int j = 0; j < COLUMNS; j++)
                    accumulators[i][j] =
                        fmaf(weight, keys[key * PITCH + j * AB_WARP + lane], accumulators[i][j]);
            }
    }

    AB_DEVICE void run() {
        pdl_wait();
        if (!head.enter_sequence(at, args))
            return;
        for (int first_key = 0; first_key < head.keys; first_key += AB_PLAIN_KEYS) {
            float scores[QUERIES] = {};
            score(scores, first_key);
            weigh(scores, first_key + lane);
            add_values(scores, first_key);
        }
#pragma unroll
        for (int i = 0; i < QUERIES; i++) {
            int query = head.first_query + warp_row + i;
            float normaliser = softmax[i].normaliser(args, head.keys, AB_WARP);
#pragma unroll
            for (int j = 0; j < COLUMNS; j++) {
                int column = first_column + j * AB_WARP + lane;
                if (query < head.queries && column < args.value_width)
                    static_cast<T *>(at.output)[head.output(args, query) + column] =
                        narrow<T>(accumulators[i][j] * normaliser);
            }
        }
    }
};

template <class T, int WIDTH = AB_PLAIN_WIDTH>
AB_DEVICE void attention(const ab_addresses &at, const ab_attention_args &args) {
    Plain<T, WIDTH>{at, args}.run();
}

// Five blocks fit on an SM with no spills, but the compiler would take registers enough for only four.
AB_KERNEL(attention_f32, ab_attention_args, AB_PLAIN_THREADS, 5) {
    attention<float>(at, args);
}
AB_HALF_KERNELS(attention, ab_attention_args, AB_PLAIN_THREADS)

// Narrow heads would leave most of those columns empty.
AB_KERNEL(attention_32_f32, ab_attention_args, AB_PLAIN_THREADS, 5) {
    attention<float, 32>(at, args);
}

AB_KERNEL(attention_64_f32, ab_attention_args, AB_PLAIN_THREADS, 5) {
    attention<float, 64>(at, args);
}
