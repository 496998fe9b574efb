// Paged attention for half types on the tensor cores. A block has up to 16 rows. Each warp copies its chunks
// to shared memory of its own, AB_PAGED_STAGES ahead, so a short past is all there before the queries are.
// This file is compiled once for each AB_MATH: f16 and bf16.
#include "backends/cuda/kernels/arch/mma.cuh"
#include "backends/cuda/kernels/attention/paged.cuh"

constexpr int CHUNK = AB_PAGED_MMA_CHUNK, QUAD = 4; // a quad of threads shares a row of accumulators
static_assert(CHUNK % AB_PAGE_ROWS == 0 && AB_PAGED_STAGES == 2);

template <class T, int WIDTH> struct PagedWarp {
    static constexpr int ROW_VEC8S = WIDTH / AB_VEC8, ROWS_AT_ONCE = AB_WARP / ROW_VEC8S;
    static constexpr int PITCH = WIDTH * sizeof(T), CACHE_BYTES = CHUNK * PITCH,
                         STAGE_BYTES = 2 * CACHE_BYTES;
    static constexpr int QUERY_BYTES = AB_WARP_ROWS * PITCH, WARP_BYTES = AB_PAGED_STAGES * STAGE_BYTES;

    PagedBlock<T, CHUNK, true> block;
    const int lane = threadIdx.x % AB_WARP, own_row = lane / ROW_VEC8S, own_vec8 = lane % ROW_VEC8S;
    const uint32_t queries = shared_address(shared_memory<char>());
    const uint32_t stages = queries + QUERY_BYTES + threadIdx.x / AB_WARP * WARP_BYTES;
    RowMask masks[2];
    OnlineSoftmax softmax[2];
    float sums[WIDTH / 8][4] = {};

    // The same vector of eight rows covers all the banks.
    static AB_DEVICE uint32_t swizzled(int row, int vec8) {
        return row * PITCH + (vec8 ^ (row & 7)) * AB_VECTOR_BYTES;
    }

    // Starts copying a chunk's stored rows, and zeros for the others.
    AB_DEVICE void copy_stored(int chunk, uint32_t stage) const {
#pragma unroll 1
        for (int first = 0; first < CHUNK && chunk + CHUNK > block.first_key; first += AB_PAGE_ROWS) {
            const int key = chunk + first + own_row, column = own_vec8 * AB_VEC8;
            const bool has_page = chunk + first < block.stored;
#pragma unroll
            for (int i = KEYS; i <= VALUES; i++) {
                const T *from = block.cached_row(Cache(i), has_page ? key : 0) + column;
#pragma unroll
                for (int row = 0; row < AB_PAGE_ROWS; row += ROWS_AT_ONCE)
                    cp_async(stage + i * CACHE_BYTES + first * PITCH + swizzled(row + own_row, own_vec8),
                             from + int64_t(row) * block.args.cache_strides[i],
                             block.is_stored(key + row) && column < block.width(Cache(i)));
            }
        }
        cp_async_commit();
    }

    // The zeros in their places must have arrived.
    AB_DEVICE void copy_new(int chunk, uint32_t stage) const {
        const int column = own_vec8 * AB_VEC8, end = min(chunk + CHUNK, block.end_key);
        __syncwarp();
#pragma unroll 1
        for (int key = max(chunk, max(block.stored, block.first_key)) + own_row; key < end;
             key += ROWS_AT_ONCE) {
            const uint32_t to = stage + swizzled(key - chunk, own_vec8);
            const int token = block.token_of(key);
            cp_async(to + CACHE_BYTES, block.row_of(AB_PAGED_V, token, block.kv_head) + column,
                     column < block.width(VALUES));
            if (!block.at.inputs[AB_PAGED_COS])
                cp_async(to, block.row_of(AB_PAGED_K, token, block.kv_head) + column,
                         column < block.width(KEYS));
            else if (column < block.width(KEYS))
                *shared_pointer<Vec8<T>>(to) = block.load_rotated(AB_PAGED_K, token, block.kv_head, column);
        }
        cp_async_commit();
        cp_async_wait<0>();
    }

    AB_DEVICE void score(uint32_t keys, float (&scores)[CHUNK / 8][4]) const {
        const FragmentLane of_a = lane_of_a(lane), of_b = lane_of_b(lane);
#pragma unroll
        for (int vec8 = 0; vec8 < ROW_VEC8S; vec8 += 2) {
            uint32_t a[4], b[4];
            ldmatrix(a, queries + swizzled(of_a.row, vec8 + of_a.vector));
#pragma unroll
            for (int n = 0; n < CHUNK / 8; n += 2) {
                ldmatrix(b, keys + n * 8 * PITCH + swizzled(of_b.row, vec8 + of_b.vector));
                mma_sync<T>(scores[n], a, b);
                mma_sync<T>(scores[n + 1], a, b + 2);
            }
        }
    }

    // Turns the scores of the upper or the lower row into weights, which are the next product's A.
    AB_DEVICE void weigh(int chunk, int row, const float (&scores)[CHUNK / 8][4],
                         uint32_t (&weights)[CHUNK / 16][4]) {
        const RowMask &mask = masks[row];
        const auto key_of = [&](int i) { return chunk + i / 2 * 8 + lane % QUAD * 2 + i % 2; };
        float own[CHUNK / QUAD] = {}, greatest = -INFINITY;
        if (__builtin_expect(mask.addends != nullptr, false))
#pragma unroll
            for (int i = 0; i < CHUNK / QUAD; i++)
                own[i] = mask.addends[min(max(key_of(i), mask.first_key), mask.end_key - 1) - mask.first_key];
#pragma unroll
        for (int i = 0; i < CHUNK / QUAD; i++) {
            own[i] = fmaf(scores[i / 2][2 * row + i % 2], block.args.params.scale, own[i]);
            own[i] = mask.sees(key_of(i)) ? own[i] : -INFINITY;
            greatest = Greatest()(greatest, own[i]);
        }
        const float factor = softmax[row].raise(block.args, warp_reduce(greatest, Greatest(), QUAD));
        transform(own, [&](float score) { return softmax[row].weigh(block.args, score); });
#pragma unroll
        for (int n = 0; n < CHUNK / 8; n++) {
            softmax[row].total += own[2 * n] + own[2 * n + 1];
            weights[n / 2][n % 2 * 2 + row] = narrow_pair<T>(own[2 * n], own[2 * n + 1]);
        }
#pragma unroll
        for (int i = 0; i < WIDTH / QUAD; i++)
            sums[i / 2][2 * row + i % 2] *= factor;
    }

    AB_DEVICE void add_values(uint32_t values, const uint32_t (&weights)[CHUNK / 16][4]) {
        const FragmentLane place = lane_of_a(lane);
#pragma unroll
        for (int k = 0; k < CHUNK / 16; k++)
#pragma unroll
            for (int vec8 = 0; vec8 < ROW_VEC8S; vec8 += 2) {
                uint32_t b[4];
                ldmatrix_transposed(b, values + k * 16 * PITCH + swizzled(place.row, vec8 + place.vector));
                mma_sync<T>(sums[vec8], weights[k], b);
                mma_sync<T>(sums[vec8 + 1], weights[k], b + 2);
            }
    }

    AB_DEVICE void attend(int chunk, uint32_t stage) {
        float scores[CHUNK / 8][4] = {};
        uint32_t weights[CHUNK / 16][4] = {};
        score(stage, scores);
        weigh(chunk, 0, scores, weights);
        if (block.rows() > AB_WARP_ROWS / 2)
            weigh(chunk, 1, scores, weights);
        add_values(stage + CACHE_BYTES, weights);
    }

    // A warp's partial results take the place of its stages. nvcc 13 never finishes for sm_75 if this pointer
    // is made from
    // `stages`.
    static AB_DEVICE float *partials_of(int warp) {
        return reinterpret_cast<float *>(shared_memory<char>() + QUERY_BYTES + warp * WARP_BYTES);
    }

    AB_DEVICE void write_partial(int row) const {
        float *own =
            partials_of(threadIdx.x / AB_WARP) + block.partial_offset(lane / QUAD + row * AB_WARP_ROWS / 2);
        const float total = warp_reduce(softmax[row].total, Sum(), QUAD);
        if (lane % QUAD == 0)
            *reinterpret_cast<float2 *>(own) = {softmax[row].greatest, total};
#pragma unroll
        for (int n = 0; n < WIDTH / 8; n++)
            *reinterpret_cast<float2 *>(own + AB_PARTIAL_HEADER + n * 8 +
                                        lane % QUAD * 2) = {sums[n][2 * row], sums[n][2 * row + 1]};
    }

    AB_DEVICE void run() {
        if (!block.enter())
            return;
        const int latest = block.latest_chunk(), step = block.chunk_step();
#pragma unroll 1
        for (int i = 0; i < AB_PAGED_STAGES; i++)
            copy_stored(latest - i * step, stages + i * STAGE_BYTES);
        masks[0] = block.mask_of(lane / QUAD);
        masks[1] = block.mask_of(lane / QUAD + AB_WARP_ROWS / 2);
        block.wait_for_operands();
#pragma unroll 1
        for (uint32_t i = threadIdx.x; i < AB_WARP_ROWS * ROW_VEC8S; i += blockDim.x)
            *shared_pointer<Vec8<T>>(queries + swizzled(i / ROW_VEC8S, own_vec8)) =
                block.load_query(i / ROW_VEC8S, own_vec8 * AB_VEC8);
        uint32_t stage = 0;
#pragma unroll 1
        for (int chunk = latest; chunk == latest || chunk + CHUNK > block.first_key;
             chunk -= step, stage ^= STAGE_BYTES) {
            cp_async_wait<AB_PAGED_STAGES - 1>();
            if (chunk + CHUNK > block.stored)
                copy_new(chunk, stages + stage);
            if (chunk == latest) // every warp comes here once, even one with no keys
                __syncthreads();
            __syncwarp();
            if (chunk + CHUNK > block.first_key)
                attend(chunk, stages + stage);
            __syncwarp();
            copy_stored(chunk - AB_PAGED_STAGES * step, stages + stage);
        }
        write_partial(0);
        if (block.rows() > AB_WARP_ROWS / 2)
            write_partial(1);
        block.finish(partials_of(0), blockDim.x / AB_WARP, WARP_BYTES / sizeof(float));
    }
};

#define AB_PAGED_KERNELS_OF(T)                                                                               \
    AB_KERNEL(paged_64_##T, ab_paged_args, AB_PAGED_MMA_WARPS *AB_WARP) {                                    \
        PagedWarp<T, AB_NARROW_PAGED_WIDTH>{{at, args}}.run();                                               \
    }                                                                                                        \
    AB_KERNEL(paged_128_##T, ab_paged_args, AB_PAGED_MMA_WARPS *AB_WARP) {                                   \
        PagedWarp<T, 2 * AB_NARROW_PAGED_WIDTH>{{at, args}}.run();                                           \
    }
#define AB_PAGED_KERNELS(math) AB_PAGED_KERNELS_OF(math) // expands its argument
AB_PAGED_KERNELS(AB_MATH)
