// What the two kernels of paged attention share. A block has a few neighbouring tokens of one sequence, with
// heads that share a KV head, so that they all use each key that it reads.
//
// The keys are cut into chunks at fixed positions, which are dealt to the block's warps in turn. Their
// partial results are joined at the end. If there are many keys, several blocks share them (split-K), and the
// last to finish joins their results. That is decided here and not on the host, so one CUDA graph serves all
// pasts.
//
// A step of a small model has so little work that its time is that of one warp's instructions. So these are
// few, and as many as possible come before `pdl_wait`.
#pragma once

#include "backends/cuda/kernels/attention/online_softmax.cuh"
#include "primitives/page_table.h"

enum Cache { KEYS, VALUES };

// What one row sees.
struct RowMask {
    int first_key = 0, end_key = 0;
    const float *addends = nullptr; // for the first key and on

    AB_DEVICE bool sees(int key) const {
        return uint32_t(key - first_key) < uint32_t(end_key - first_key);
    }
};

// With WHOLE, every row is whole aligned vectors.
template <class T, int CHUNK, bool WHOLE> struct PagedBlock {
    const ab_addresses &at;
    const ab_paged_args &args;
    const ab_paged_token *tokens; // the block's own
    int first_token, token_count, first_head, head_count, kv_head;
    int rank, stored, first_key, end_key, parts, page_shift;
    const uint64_t *pages;
    uint64_t offsets[2]; // of the KV head's rows of each cache, in bytes from a page's address

    template <class Item> AB_DEVICE const Item *in_table(int64_t offset) const {
        return reinterpret_cast<const Item *>(input<char>(at, AB_PAGED_TABLE) + offset);
    }

    AB_DEVICE int width(Cache cache) const {
        return cache == KEYS ? args.key_width : args.params.value_width;
    }

    AB_DEVICE int rows() const {
        return token_count * args.block_heads.value;
    }

    // Turns a row into its token, counted from the block's first, and returns its head. That is -1 if the
    // block has no such row.
    AB_DEVICE int split_row(uint32_t &row) const {
        const int head = divmod(row, args.block_heads);
        return int(row) < token_count && head < head_count ? first_head + head : -1;
    }

    AB_DEVICE T *output_of(int token, int head) const {
        return static_cast<T *>(at.output) +
               int64_t((first_token + token) * args.heads + head) * width(VALUES);
    }

    AB_DEVICE void wait_for_operands() const {
        if (args.early_table)
            pdl_wait();
    }

    AB_DEVICE void clear_spare_token() const {
        wait_for_operands();
#pragma unroll 1
        for (int i = threadIdx.x; blockIdx.y == 0 && i < head_count * width(VALUES); i += blockDim.x)
            output_of(0, first_head)[i] = T{};
    }

    // Reads the table, and returns whether the block has keys to go through. There is a block for every
    // token, and those have none that are not the first of their few.
    AB_DEVICE bool enter() {
        if (!args.early_table)
            pdl_wait();
        uint32_t number = blockIdx.x;
        first_token = divmod(number, args.tokens);
        const int within_group = divmod(number, args.blocks_per_group) * args.block_heads.value;
        kv_head = number;
        first_head = kv_head * args.group + within_group;
        head_count = min(int(args.block_heads.value), args.group - within_group);
        tokens = in_table<ab_paged_token>(sizeof(ab_page_table)) +
                 int64_t(args.params.mask) * args.tokens.value + first_token;
        const ab_paged_token first = *tokens;
        const uint64_t *caches = in_table<uint64_t>(first.caches);
        const int64_t head_rows = int64_t(kv_head) * (args.params.heads_first ? first.page_rows : 1);
        offsets[KEYS] = caches[args.params.key_cache] + head_rows * width(KEYS) * sizeof(T);
        offsets[VALUES] = caches[args.params.value_cache] + head_rows * width(VALUES) * sizeof(T);
        pages = in_table<uint64_t>(first.pages);
        number = rank = first.rank, stored = first.stored, page_shift = first.page_shift;
        first_key = first.first_key, end_key = first.end_key;
        token_count = min(int(args.block_tokens.value), first.count - rank);
        if (token_count == 0 || divmod(number, args.block_tokens) != 0) {
            if (token_count == 0)
                clear_spare_token();
            return false;
        }
#pragma unroll 1
        for (int i = 1; i < token_count; i++) {
            first_key = min(first_key, tokens[i].first_key);
            end_key = max(end_key, tokens[i].end_key);
        }
        divmod(number = end_key - first_key - 1, args.part_keys);
        parts = min(gridDim.y, number + 1);
        return int(blockIdx.y) < parts;
    }

    AB_DEVICE RowMask mask_of(uint32_t row) const {
        const int head = split_row(row);
        const ab_paged_token &token = tokens[head < 0 ? 0 : row];
        const float *addends = in_table<float>(token.addends) + int64_t(max(head, 0)) * token.addend_stride;
        return {token.first_key, token.end_key, token.addends ? addends : nullptr};
    }

    // A warp goes backwards, so that the wait for the newest keys overlaps that for the queries. These give
    // the first key of its first chunk, which may lie before all the keys, and the distance between its
    // chunks.
    AB_DEVICE int latest_chunk() const {
        const uint32_t last = uint32_t(end_key - 1) / CHUNK, warps = chunk_step() / CHUNK;
        return int(last - (last + warps - (blockIdx.y * blockDim.x + threadIdx.x) / AB_WARP) % warps) * CHUNK;
    }

    AB_DEVICE int chunk_step() const {
        return parts * int(blockDim.x / AB_WARP) * CHUNK;
    }

    // Earlier launches wrote the stored rows, so they may be read before `pdl_wait`.
    AB_DEVICE bool is_stored(int key) const {
        return key >= first_key && key < min(end_key, stored);
    }

    AB_DEVICE T *cached_row(Cache cache, int key) const {
        const uint32_t page = uint32_t(key) >> page_shift;
        return reinterpret_cast<T *>(pages[page] + offsets[cache]) +
               int64_t(key - (page << page_shift)) * args.cache_strides[cache];
    }

    AB_DEVICE const T *row_of(int position, int token, int head) const {
        return input<T>(at, position) + int64_t(token) * args.strides[position][0] +
               int64_t(head) * args.strides[position][1];
    }

    // Another block may not have appended a new key yet, so it is read from the operands.
    AB_DEVICE int token_of(int new_key) const {
        return first_token - rank + new_key - stored;
    }

    static AB_DEVICE Vec8<T> load(const T *row, int column, int width) {
        if constexpr (WHOLE)
            return *reinterpret_cast<const Vec8<T> *>(row + column);
        else
            return load_vec8(row + column, width - column);
    }

    // Loads from Q or K. RoPE is x cos + y sin, where y is x with its halves swapped, and `sin` has the sign.
    AB_DEVICE Vec8<T> load_rotated(int position, int token, int head, int column) const {
        const T *row = row_of(position, token, head);
        const int all = width(KEYS), half = all >> 1;
        if (!WHOLE || !at.inputs[AB_PAGED_COS])
            return load(row, column, all);
        const Vec8<T> x = load(row, column, all), y = load(row, column + (column < half ? half : -half), all),
                      cos = load(row_of(AB_PAGED_COS, token, 0), column, all),
                      sin = load(row_of(AB_PAGED_SIN, token, 0), column, all);
        float rotated[AB_VEC8];
#pragma unroll
        for (int i = 0; i < AB_VEC8; i++)
            rotated[i] = fmaf(x[i], cos[i], y[i] * sin[i]);
        return narrow_vec<T>(rotated);
    }

    AB_DEVICE Vec8<T> load_query(uint32_t row, int column) const {
        const int head = split_row(row);
        return head >= 0 && column < width(KEYS) ? load_rotated(AB_PAGED_Q, first_token + row, head, column)
                                                 : Vec8<T>{};
    }

    AB_DEVICE void store(Cache cache, int key, int column, const Vec8<T> &vec8) const {
        T *to = cached_row(cache, key) + column;
        if constexpr (WHOLE)
            *reinterpret_cast<Vec8<T> *>(to) = vec8;
        else
#pragma unroll
            for (int i = 0; i < AB_VEC8; i++)
                if (column + i < width(cache))
                    to[i] = narrow<T>(vec8[i]);
    }

    // One block for each KV head does this. It takes its last threads, since the first join the results.
    AB_DEVICE void append() const {
        if (!at.inputs[AB_PAGED_K] || blockIdx.y > 0 || first_head != kv_head * args.group)
            return;
#pragma unroll 1
        for (int i = (blockDim.x - 1 - threadIdx.x) * AB_VEC8; i < token_count << args.width_shift;
             i += blockDim.x * AB_VEC8) {
            const int token = i >> args.width_shift, column = i - (token << args.width_shift),
                      key = stored + rank + token;
            const Vec8<T> value =
                column < width(VALUES)
                    ? load(row_of(AB_PAGED_V, first_token + token, kv_head), column, width(VALUES))
                    : Vec8<T>{};
            if (column < width(KEYS))
                store(KEYS, key, column, load_rotated(AB_PAGED_K, first_token + token, kv_head, column));
            if (column < width(VALUES))
                store(VALUES, key, column, value);
        }
    }

    // A row's partial result is its greatest score, its total weight, and from AB_PARTIAL_HEADER on its sums.
    AB_DEVICE int partial_offset(int row) const {
        return row * (AB_PARTIAL_HEADER + (1 << args.width_shift));
    }

    // Joins up to AB_WARP partial results, `stride` floats apart. A warp takes a row's next 2 AB_WARP
    // columns, and each of its threads calls `deliver(row, column, softmax, sums)` for two of them.
    template <class Deliver>
    AB_DEVICE void join(const float *partials, int count, int stride, Deliver deliver) const {
        const int lane = threadIdx.x % AB_WARP;
#pragma unroll 1
        for (int element = 2 * threadIdx.x; element < rows() << args.width_shift; element += 2 * blockDim.x) {
            const int row = element >> args.width_shift, column = element - (row << args.width_shift);
            const float *first = partials + partial_offset(row);
            const float2 header = lane < count ? *reinterpret_cast<const float2 *>(first + lane * stride)
                                               : float2{-INFINITY, 0};
            OnlineSoftmax all = {warp_reduce(header.x, Greatest())};
            const float factor = all.weigh(args, header.x);
            float2 sums = {};
#pragma unroll 1
            for (int done = 0; done < count; done += 8)
#pragma unroll
                for (int i = done; i < done + 8; i++) {
                    const float own = __shfl_sync(ALL_LANES, factor, i);
                    const float2 pair = i < count ? *reinterpret_cast<const float2 *>(
                                                        first + i * stride + AB_PARTIAL_HEADER + column)
                                                  : float2{};
                    sums = {fmaf(own, pair.x, sums.x), fmaf(own, pair.y, sums.y)};
                }
            all.total = warp_reduce(factor * header.y, Sum());
            deliver(row, column, all, sums);
        }
    }

    // The fences order each block's partial results before the count, and the count before the last one's
    // reads.
    AB_DEVICE bool is_last_to_finish() const {
        uint32_t *counter = const_cast<uint32_t *>(in_table<ab_page_table>(0)->counters) + blockIdx.x;
        __threadfence();
        __syncthreads();
        const bool is_last = threadIdx.x == 0 && atomicInc(counter, parts - 1) == parts - 1;
        __threadfence();
        return __syncthreads_or(is_last);
    }

    // Call this once the block's `count` partial results are written.
    AB_DEVICE void finish(const float *partials, int count, int stride) const {
        const auto write_output = [&](uint32_t row, int column, const OnlineSoftmax &softmax, float2 sums) {
            const int head = split_row(row);
            const float normaliser = softmax.normaliser(args, 1, 1);
            if (head >= 0 && column < width(VALUES))
                output_of(row, head)[column] = narrow<T>(sums.x * normaliser);
            if (head >= 0 && column + 1 < width(VALUES))
                output_of(row, head)[column + 1] = narrow<T>(sums.y * normaliser);
        };
        __syncthreads();
        append();
        if (__builtin_expect(parts == 1, true))
            return join(partials, count, stride, write_output);
        const int block_floats = partial_offset(args.block_tokens.value * args.block_heads.value);
        float *shared =
            const_cast<float *>(input<float>(at, AB_PAGED_PARTS)) + blockIdx.x * gridDim.y * block_floats;
        join(partials, count, stride, [&](int row, int column, const OnlineSoftmax &softmax, float2 sums) {
            float *own = shared + blockIdx.y * block_floats + partial_offset(row);
            if (column == 0)
                *reinterpret_cast<float2 *>(own) = {softmax.greatest, softmax.total};
            *reinterpret_cast<float2 *>(own + AB_PARTIAL_HEADER + column) = sums;
        });
        if (is_last_to_finish())
            join(shared, parts, block_floats, write_output);
    }
};
