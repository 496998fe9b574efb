// Paged attention for any type and head size, in scalar float32. A worker is a few neighbouring threads,
// which have one Vec8 of a row each. A warp's workers take the keys of its chunk in turn.
#include "backends/cuda/kernels/attention/paged.cuh"

constexpr int CHUNK = AB_PAGED_SCALAR_CHUNK, ROWS = AB_PAGED_SCALAR_ROWS;
constexpr int IN_FLIGHT = 4; // keys that a worker loads before it uses any

template <class T> struct PagedWorker {
    PagedBlock<T, CHUNK, false> block;
    const int lanes = (1 << block.args.width_shift) / AB_VEC8,
              key_step = AB_WARP * AB_VEC8 >> block.args.width_shift;
    const int worker = threadIdx.x * AB_VEC8 >> block.args.width_shift,
              column = (threadIdx.x & (lanes - 1)) * AB_VEC8;
    Vec8<T> queries[ROWS];
    RowMask masks[ROWS];
    OnlineSoftmax softmax[ROWS];
    float sums[ROWS][AB_VEC8] = {};

    AB_DEVICE void attend(int row, int first, const Vec8<T> (&keys)[IN_FLIGHT],
                          const Vec8<T> (&values)[IN_FLIGHT]) {
        float scores[IN_FLIGHT] = {}, greatest = -INFINITY;
#pragma unroll
        for (int i = 0; i < IN_FLIGHT; i++) {
#pragma unroll
            for (int j = 0; j < AB_VEC8; j++)
                scores[i] = fmaf(queries[row][j], keys[i][j], scores[i]);
            const RowMask &mask = masks[row];
            const int key = first + i * key_step;
            const float addend = mask.addends && mask.sees(key) ? mask.addends[key - mask.first_key] : 0;
            scores[i] = fmaf(warp_reduce(scores[i], Sum(), lanes), block.args.params.scale, addend);
            scores[i] = mask.sees(key) ? scores[i] : -INFINITY;
            greatest = Greatest()(greatest, scores[i]);
        }
        const float factor = softmax[row].raise(block.args, greatest);
        transform(sums[row], [=](float sum) { return sum * factor; });
#pragma unroll
        for (int i = 0; i < IN_FLIGHT; i++) {
            const float weight = softmax[row].weigh(block.args, scores[i]);
            softmax[row].total += weight;
#pragma unroll
            for (int j = 0; j < AB_VEC8; j++)
                sums[row][j] = fmaf(weight, values[i][j], sums[row][j]);
        }
    }

    AB_DEVICE Vec8<T> load(Cache cache, int key) const {
        const T *row = block.is_stored(key)
                           ? block.cached_row(cache, key)
                           : block.row_of(AB_PAGED_K + cache, block.token_of(key), block.kv_head);
        return block.load(row, column,
                          key >= block.first_key && key < block.end_key ? block.width(cache) : 0);
    }

    AB_DEVICE void prefetch_chunk(int chunk) const {
        constexpr int LINE = AB_LINE_BYTES / sizeof(T);
        const int key = chunk + threadIdx.x % CHUNK;
        const bool takes_keys = threadIdx.x % AB_WARP < CHUNK;
        if (!block.is_stored(key))
            return;
        const T *row = takes_keys ? block.cached_row(KEYS, key) : block.cached_row(VALUES, key);
#pragma unroll 1
        for (int first = 0; first < block.width(takes_keys ? KEYS : VALUES); first += LINE)
            prefetch(row + first);
    }

    AB_DEVICE void take_keys(int first) {
        Vec8<T> keys[IN_FLIGHT], values[IN_FLIGHT];
#pragma unroll
        for (int i = 0; i < IN_FLIGHT; i++) {
            keys[i] = load(KEYS, first + i * key_step);
            values[i] = load(VALUES, first + i * key_step);
        }
#pragma unroll
        for (int row = 0; row < ROWS; row++)
            if (row < block.rows())
                attend(row, first, keys, values);
    }

    AB_DEVICE void run() {
        if (!block.enter())
            return;
        const int latest = block.latest_chunk(), step = block.chunk_step();
        prefetch_chunk(latest);
        prefetch_chunk(latest - step);
        block.wait_for_operands();
#pragma unroll
        for (int row = 0; row < ROWS; row++) {
            queries[row] = block.load_query(row, column);
            masks[row] = block.mask_of(row);
        }

#pragma unroll 1
        for (int chunk = latest; chunk + CHUNK > block.first_key; chunk -= step) {
            prefetch_chunk(chunk - 2 * step);
#pragma unroll 1
            for (int done = 0; done < CHUNK; done += IN_FLIGHT * key_step)
                take_keys(chunk + done + (worker & (key_step - 1)));
        }
#pragma unroll
        for (int row = 0; row < ROWS; row++) {
            float *own = shared_memory<float>() + block.partial_offset(worker * ROWS + row);
            if (row < block.rows() && column == 0)
                own[0] = softmax[row].greatest, own[1] = softmax[row].total;
            if (row < block.rows())
                store_vec(own + AB_PARTIAL_HEADER + column, AB_VEC8, sums[row]);
        }
        block.finish(shared_memory<float>(), blockDim.x * AB_VEC8 >> block.args.width_shift,
                     block.partial_offset(ROWS));
    }
};

template <class T> AB_DEVICE void paged_scalar(const ab_addresses &at, const ab_paged_args &args) {
    static_assert(IN_FLIGHT * AB_WARP * AB_VEC8 <= CHUNK * AB_NARROW_PAGED_WIDTH,
                  "a turn stays within its chunk");
    PagedWorker<T>{{at, args}}.run();
}

AB_FLOAT_KERNELS(paged_scalar, ab_paged_args, AB_PAGED_SCALAR_THREADS)
