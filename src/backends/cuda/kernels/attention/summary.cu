// The kernels that run before and after flash attention.
#include "backends/cuda/kernels/attention/head.cuh"

constexpr int THREADS = AB_SUMMARY_THREADS, ROW_THREADS = THREADS / AB_MASK_TILE;

// Thread 0 gets the block's greatest value.
AB_DEVICE float block_greatest(float value) {
    __shared__ float of_warp[THREADS / AB_WARP];
    value = warp_reduce(value, Greatest());
    if (threadIdx.x % AB_WARP == 0)
        of_warp[threadIdx.x / AB_WARP] = value;
    __syncthreads();
    return warp_reduce(of_warp[threadIdx.x % (THREADS / AB_WARP)], Greatest(), THREADS / AB_WARP);
}

// A thread has a run of keys in one row of the tile.
template <class T>
AB_DEVICE void summarize_masks(const ab_addresses &at, const ab_attention_args &args, uint32_t index) {
    constexpr int RUN = AB_MASK_TILE / ROW_THREADS;
    const int key = divmod(index, args.key_tiles) * AB_MASK_TILE + threadIdx.x % ROW_THREADS * RUN;
    const int query = divmod(index, args.summary_rows) * AB_MASK_TILE + threadIdx.x / ROW_THREADS;
    const int head = divmod(index, args.summary_heads);
    const Masks masks = {at, args, int(index), head};
    float greatest = -INFINITY;
    bool changes = false;
    auto note = [&](float addend, bool is_replaced) {
        greatest = Greatest()(greatest, is_replaced ? addend + args.params.fill : addend);
        changes |= addend != 0 || is_replaced;
    };
    auto note_run = [&](const auto *row) {
        const auto run = load_vec<RUN>(row + key, RUN);
#pragma unroll
        for (int i = 0; i < RUN; i++)
            note(run[i], false);
    };
    if (!args.paired_mask || at.inputs[AB_ATTENTION_KEEP] || key + RUN > args.keys)
#pragma unroll 4
        for (int i = 0; i < RUN; i++)
            note(masks.addend<T>(query, key + i), masks.is_replaced(query, key + i));
    else if (args.float_mask)
        note_run(masks.row<float>(AB_ATTENTION_MASK, args.mask, query));
    else
        note_run(masks.row<T>(AB_ATTENTION_MASK, args.mask, query));
    const ab_mask_tile tile = {block_greatest(greatest), uint32_t(__syncthreads_or(changes))};
    if (threadIdx.x == 0)
        static_cast<ab_mask_tile *>(at.output)[blockIdx.x] = tile;
}

// ROW_THREADS neighbouring threads share the row.
template <class T> AB_DEVICE float sum_of_squares(const T *row, int width) {
    constexpr int COUNT = AB_VECTOR_BYTES / sizeof(T);
    float sum = 0;
#pragma unroll 4
    for (int column = threadIdx.x % ROW_THREADS * COUNT; column < width; column += ROW_THREADS * COUNT) {
        const Vec<T, COUNT> part = *reinterpret_cast<const Vec<T, COUNT> *>(row + column);
#pragma unroll
        for (int i = 0; i < COUNT; i++)
            sum = fmaf(part[i], part[i], sum);
    }
    return sum;
}

// Stores the length of the tile's longest key, or NaN if one of its values is not finite.
template <class T>
AB_DEVICE void measure_keys(const ab_addresses &at, const ab_attention_args &args, uint32_t index) {
    float *length = static_cast<float *>(at.output) + args.key_lengths + index;
    const int key = divmod(index, args.key_tiles) * AB_MASK_TILE + threadIdx.x / ROW_THREADS;
    const int64_t head = divmod(index, args.kv_heads);
    const Tokens tokens(at, AB_ATTENTION_KEY_OFFSETS, index, args.keys);
    auto row = [&](int position, const int64_t(&strides)[3]) {
        return input<T>(at, position) + index * strides[0] + (tokens.first + key) * strides[1] +
               head * strides[2];
    };
    float squares = 0;
    if (key < tokens.count)
        squares = sum_of_squares(row(AB_ATTENTION_K, args.k), args.key_width) +
                  0 * sum_of_squares(row(AB_ATTENTION_V, args.v), args.value_width);
    squares = block_greatest(warp_reduce(squares, Sum(), ROW_THREADS));
    if (threadIdx.x == 0)
        *length = sqrtf(squares);
}

// Finds what lets flash attention skip tiles of keys, or their masks. A block has one tile of the masks, or
// one of the keys.
template <class T> AB_DEVICE void summarize_attention(const ab_addresses &at, const ab_attention_args &args) {
    const uint32_t mask_tiles = args.key_lengths / (sizeof(ab_mask_tile) / sizeof(float));
    pdl_wait();
    if (blockIdx.x < mask_tiles)
        summarize_masks<T>(at, args, blockIdx.x);
    else
        measure_keys<T>(at, args, blockIdx.x - mask_tiles);
}

// Joins the parts that several blocks have made of a query's softmax (split-KV). A block has one query of one
// head, and a thread one column.
template <class T> AB_DEVICE void merge_attention(const ab_addresses &at, const ab_attention_args &args) {
    const int parts = (args.keys - 1) / args.keys_per_part + 1, pitch = AB_PART_HEADER + blockDim.x;
    const float *part = input<float>(at, 0) + int64_t(blockIdx.x) * parts * pitch;
    OnlineSoftmax softmax;
    float sum = 0;
    pdl_wait();
#pragma unroll 8
    for (int i = 0; i < parts; i++, part += pitch) {
        const float greatest = part[0], total = part[1], own = part[AB_PART_HEADER + threadIdx.x];
        const float factor = softmax.raise(args, greatest), weight = softmax.weigh(args, greatest);
        softmax.total = fmaf(total, weight, softmax.total);
        sum = fmaf(own, weight, sum * factor);
    }
    if (threadIdx.x < args.value_width)
        static_cast<T *>(at.output)[int64_t(blockIdx.x) * args.value_width + threadIdx.x] =
            narrow<T>(sum * softmax.normaliser(args, args.keys, 1));
}

AB_FLOAT_KERNELS(summarize_attention, ab_attention_args, THREADS)
AB_FLOAT_KERNELS(merge_attention, ab_attention_args, AB_WIDEST_FLASH)
