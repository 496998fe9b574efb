// Attention on the tensor cores, in the manner of FlashAttention-2: one pass over the keys with an online
// softmax, so that the scores never reach global memory.
//
// A warp has 16 queries. In the mma layout a thread holds two of those queries, and two of every 8 keys or
// columns. `Products` makes the two matrix products, and decides how their operands lie in shared memory.
// Those are loaded by cp.async on every chip, because TMA could not stop at the end of a packed sequence, and
// the next request's values must not be multiplied even by 0.
#pragma once

#include "backends/cuda/kernels/arch/mma.cuh"
#include "backends/cuda/kernels/attention/head.cuh"

// The sizes that every kind of `Products` has.
template <class T_, int WIDTH_, int QUERIES_, int KEYS_, int STAGES_> struct FlashShape {
    using T = T_;
    static constexpr int WIDTH = WIDTH_, QUERIES = QUERIES_, KEYS = KEYS_, STAGES = STAGES_;
    static constexpr int THREADS = QUERIES / AB_WARP_ROWS * AB_WARP, KEY_GROUPS = KEYS / 8;
    static constexpr int VECTOR_WIDTH = AB_VECTOR_BYTES / sizeof(T), ROW_VECTORS = WIDTH / VECTOR_WIDTH;
    static constexpr bool HAS_SPARE_REGISTERS = WIDTH >= 64 && WIDTH <= 128 && KEYS * sizeof(T) <= 128;
    using Scores = float[KEY_GROUPS][4];
    using Outputs = float[WIDTH / 8][4];
};

// Narrows the weights of 16 keys into the A of the next product, whose layout is that of the accumulators.
template <class T> AB_DEVICE void as_fragments(uint32_t (&a)[4], const float (*weights)[4]) {
#pragma unroll
    for (int i = 0; i < 4; i++)
        a[i] = narrow_pair<T>(weights[i / 2][i % 2 * 2], weights[i / 2][i % 2 * 2 + 1]);
}

template <class Products> struct Flash {
    using T = typename Products::T;
    using Scores = typename Products::Scores;
    static constexpr int KEYS = Products::KEYS, KEY_GROUPS = Products::KEY_GROUPS, STAGES = Products::STAGES;
    static constexpr int ROW_VECTORS = Products::ROW_VECTORS, VECTOR_WIDTH = Products::VECTOR_WIDTH;
    static constexpr int KEY_BYTES = KEYS * Products::PITCH;

    const ab_addresses &at;
    const ab_attention_args &args;
    Head<T> head{at, args, Products::QUERIES};
    const int lane = threadIdx.x % AB_WARP, warp_row = threadIdx.x / AB_WARP * AB_WARP_ROWS;
    const int query = head.first_query + warp_row + lane / 4; // the thread's other query is query + 8
    const uint32_t q_buffer = shared_address(shared_memory<char>());
    OnlineSoftmax softmax[2];
    typename Products::Outputs outputs = {};

    AB_DEVICE Masks masks() const {
        return {at, args, head.sequence, head.number};
    }

    // Loads ROWS rows from `first` on. What lies outside `count` rows of `width` is 0.
    template <int ROWS>
    static AB_DEVICE void fetch(uint32_t buffer, const T *rows, int64_t stride, int first, int count,
                                int width) {
        constexpr int ROW_STEP = Products::THREADS / ROW_VECTORS;
        const int row = threadIdx.x / ROW_VECTORS, vector = threadIdx.x % ROW_VECTORS;
        const int rows_left = vector * VECTOR_WIDTH < width ? count - first - row : 0;
        const T *from = rows + (first + row) * stride + vector * VECTOR_WIDTH;
#pragma unroll
        for (int i = 0; i < ROWS / ROW_STEP; i++, from += ROW_STEP * stride)
            cp_async(buffer + Products::offset(ROWS, row + i * ROW_STEP, vector), from,
                     i * ROW_STEP < rows_left);
    }

    // A stage has the keys, and then the values.
    AB_DEVICE uint32_t key_buffer(int stage) const {
        return q_buffer + Products::QUERIES * Products::PITCH + stage * 2 * KEY_BYTES;
    }

    AB_DEVICE void fetch_stage(int stage, int first_key, int end) const {
        if (first_key < end) {
            fetch<KEYS>(key_buffer(stage), head.k, args.k[1], first_key, head.keys, args.key_width);
            fetch<KEYS>(key_buffer(stage) + KEY_BYTES, head.v, args.v[1], first_key, head.keys,
                        args.value_width);
        }
        cp_async_commit();
    }

    AB_DEVICE int key_of(int first_key, int group, int i) const {
        return first_key + group * 8 + lane % 4 * 2 + i % 2;
    }

    // The summaries of the masks' tiles in the row that holds `of_query`.
    AB_DEVICE const ab_mask_tile *mask_tiles(int of_query) const {
        return input<ab_mask_tile>(at, AB_ATTENTION_SUMMARY) + head.sequence * args.summary[0] +
               head.number * args.summary[1] +
               min(of_query, args.queries - 1) / AB_MASK_TILE * args.summary[2];
    }

    // Returns 0 if the masks are known to leave this lane's share of the tile's scores as they are. It is
    // called a tile ahead, so that its loads are hidden.
    AB_DEVICE uint32_t probe_masks(int first_key) const {
        if (args.blank_test == AB_BLANK_ALWAYS || first_key >= head.keys)
            return 0;
        uint32_t changes = 1;
        if (args.blank_test == AB_BLANK_BY_SUMMARY) {
            changes = mask_tiles(query)[min(first_key + lane * KEYS / AB_WARP, args.keys - 1) / AB_MASK_TILE]
                          .changes;
        } else if (args.blank_test == AB_BLANK_BY_KEYS && first_key + KEYS <= args.keys) {
            // The signs are left out, since a mask may have -0.
            changes = 0;
#pragma unroll
            for (int key = 0; key < KEYS; key += 2 * AB_WARP) {
                const int own = first_key + (key + 2 * lane) % KEYS;
                if (args.float_mask) {
                    const uint2 pair = *reinterpret_cast<const uint2 *>(
                        masks().template row<float>(AB_ATTENTION_MASK, args.mask, 0) + own);
                    changes |= (pair.x | pair.y) & 0x7fffffff;
                } else {
                    changes |= *reinterpret_cast<const uint32_t *>(
                                   masks().template row<uint16_t>(AB_ATTENTION_MASK, args.mask, 0) + own) &
                               0x7fff7fff;
                }
            }
        }
        return changes;
    }

    // What a mask adds to one of the thread's two queries.
    template <class Mask> using MaskPairs = Vec<Mask, 2>[KEY_GROUPS];

    AB_DEVICE bool has_mask_pairs(int first_key) const {
        return args.paired_mask && first_key + KEYS <= args.keys;
    }

    template <class Mask> AB_DEVICE void load_mask(MaskPairs<Mask> &pairs, int own, int first_key) const {
        const Mask *row = masks().template row<Mask>(AB_ATTENTION_MASK, args.mask, query + 8 * own);
#pragma unroll
        for (int group = 0; group < KEY_GROUPS; group++)
            pairs[group] = *reinterpret_cast<const Vec<Mask, 2> *>(row + key_of(first_key, 0, 0) + group * 8);
    }

    template <class Mask>
    static AB_DEVICE void add_pairs(Scores &scores, int own, const MaskPairs<Mask> &pairs) {
#pragma unroll
        for (int j = 0; j < 2 * KEY_GROUPS; j++)
            scores[j / 2][2 * own + j % 2] += pairs[j / 2][j % 2];
    }

    // Where registers allow, a mask of the operands' own type is loaded before the scores are computed.
    AB_DEVICE bool loads_mask_early(int first_key) const {
        return Products::HAS_SPARE_REGISTERS && args.float_mask == (sizeof(T) == sizeof(float)) &&
               has_mask_pairs(first_key);
    }

    template <class Mask> AB_DEVICE void add_mask(Scores &scores, int first_key) const {
#pragma unroll
        for (int own = 0; own < 2; own++) {
            const Mask *row = masks().template row<Mask>(AB_ATTENTION_MASK, args.mask, query + 8 * own);
            if (has_mask_pairs(first_key)) {
                MaskPairs<Mask> pairs;
                load_mask(pairs, own, first_key);
                add_pairs(scores, own, pairs);
            } else {
#pragma unroll
                for (int j = 0; j < 2 * KEY_GROUPS; j++)
                    scores[j / 2][2 * own + j % 2] +=
                        widen(row[min(key_of(first_key, j / 2, j), args.keys - 1) * args.mask[3]]);
            }
        }
    }

    // The loop that reads `keep` stays rolled, since its addresses would cost registers even in launches that
    // have none.
    AB_DEVICE void replace_scores(Scores &scores, int first_key) const {
        uint64_t replaced = 0;
#pragma unroll 2
        for (int group = 0; group < KEY_GROUPS; group++)
#pragma unroll
            for (int i = 0; i < 4; i++)
                replaced |= uint64_t(masks().is_replaced(query + i / 2 * 8, key_of(first_key, group, i)))
                            << (4 * group + i);
#pragma unroll
        for (int j = 0; j < 4 * KEY_GROUPS; j++)
            if (replaced >> j & 1)
                scores[j / 4][j % 4] = args.params.fill;
    }

    // Masks the scores, and returns the factor by which they are still to be multiplied.
    AB_DEVICE float apply_masks(Scores &scores, int first_key, bool is_blank,
                                const MaskPairs<T> (&early)[2]) const {
        float scale = args.params.scale;
        if (!is_blank || !(scale > 0)) {
#pragma unroll
            for (int j = 0; j < 4 * KEY_GROUPS; j++)
                scores[j / 4][j % 4] = __fmul_rn(scores[j / 4][j % 4], scale);
            scale = 1;
            if (at.inputs[AB_ATTENTION_KEEP])
                replace_scores(scores, first_key);
            if (!is_blank && loads_mask_early(first_key))
                add_pairs(scores, 0, early[0]), add_pairs(scores, 1, early[1]);
            else if (at.inputs[AB_ATTENTION_MASK] && args.float_mask)
                add_mask<float>(scores, first_key);
            else if (at.inputs[AB_ATTENTION_MASK])
                add_mask<T>(scores, first_key);
        }
        if (first_key + KEYS > head.keys)
#pragma unroll
            for (int j = 0; j < 4 * KEY_GROUPS; j++)
                if (key_of(first_key, j / 4, j % 4) >= head.keys)
                    scores[j / 4][j % 4] = -INFINITY;
        return scale;
    }

    // Turns scores, which lack their `scale`, into weights. One FMA can both scale a score and take off the
    // greatest, at the price of an error in proportion to the greatest, which a half type hides while that is
    // moderate.
    AB_DEVICE void weigh(Scores &scores, float scale) {
        constexpr float MODERATE = 256;
#pragma unroll
        for (int own = 0; own < 2; own++) {
            float greatest = scores[0][2 * own];
#pragma unroll
            for (int j = 1; j < 2 * KEY_GROUPS; j++)
                greatest = Greatest()(greatest, scores[j / 2][2 * own + j % 2]);
            float factor = softmax[own].raise(args, __fmul_rn(warp_reduce(greatest, Greatest(), 4), scale));
#pragma unroll
            for (int j = 0; j < Products::WIDTH / 4; j++)
                outputs[j / 2][2 * own + j % 2] *= factor;
        }
        const bool is_moderate =
            fabsf(softmax[0].greatest) < MODERATE && fabsf(softmax[1].greatest) < MODERATE;
        if (sizeof(T) < sizeof(float) && !args.reproducible && __all_sync(ALL_LANES, is_moderate)) {
#pragma unroll
            for (int j = 0; j < 4 * KEY_GROUPS; j++)
                scores[j / 4][j % 4] = power_of_two(
                    fmaf(scores[j / 4][j % 4], scale * LOG2_E, softmax[j % 4 / 2].greatest * -LOG2_E));
        } else {
#pragma unroll
            for (int j = 0; j < 4 * KEY_GROUPS; j++)
                scores[j / 4][j % 4] = softmax[j % 4 / 2].weigh(args, __fmul_rn(scores[j / 4][j % 4], scale));
        }
#pragma unroll
        for (int group = 0; group < KEY_GROUPS; group++)
#pragma unroll
            for (int own = 0; own < 2; own++)
                softmax[own].total += scores[group][2 * own] + scores[group][2 * own + 1];
    }

    // Attends to the keys from `first`, a multiple of KEYS, up to `end`.
    AB_DEVICE void attend(int first, int end) {
#pragma unroll
        for (int stage = 0; stage < STAGES - 1; stage++)
            fetch_stage(stage, first + stage * KEYS, end);
        int stage = 0, spent = STAGES - 1;
        uint32_t changes = probe_masks(first);
#pragma unroll 1
        for (int first_key = first; first_key < end; first_key += KEYS) {
            const bool is_blank = __all_sync(ALL_LANES, changes == 0);
            MaskPairs<T> early[2] = {};
            if (!is_blank && loads_mask_early(first_key))
                load_mask(early[0], 0, first_key), load_mask(early[1], 1, first_key);
            cp_async_wait<STAGES - 2>();
            Products::publish();
            __syncthreads(); // this stage has arrived for every thread, and none reads the spent one any more
            Scores scores;
            Products::score(scores, q_buffer, key_buffer(stage), [&] {
                fetch_stage(spent, first_key + (STAGES - 1) * KEYS, end);
                changes = probe_masks(first_key + KEYS);
            });
            weigh(scores, apply_masks(scores, first_key, is_blank, early));
            Products::add_values(outputs, scores, key_buffer(stage) + KEY_BYTES);
            spent = stage;
            stage = stage + 1 == STAGES ? 0 : stage + 1;
        }
        cp_async_wait<0>();
        __syncthreads();
    }

    // The keys to attend to. If `hidden` is not -infinity, the masks add no more than that to the others.
    struct KeyRange {
        int first, end;
        float hidden;
    };

    AB_DEVICE float greatest_addend(int tile) const {
        float greatest = -INFINITY;
#pragma unroll
        for (int row = 0; row < Products::QUERIES; row += AB_MASK_TILE)
            greatest = Greatest()(greatest, mask_tiles(head.first_query + row)[tile].greatest);
        return greatest;
    }

    // Leaves out the tiles at both ends that the masks seem to hide.
    AB_DEVICE KeyRange visible_keys() const {
        constexpr float HIDING = -1000;
        constexpr int UNIT = KEYS > AB_MASK_TILE ? KEYS : AB_MASK_TILE;
        KeyRange range = {head.keys, 0, -INFINITY};
#pragma unroll 1
        for (int key = lane * AB_MASK_TILE; key < head.keys; key += AB_WARP * AB_MASK_TILE) {
            float greatest = greatest_addend(key / AB_MASK_TILE);
            if (greatest < HIDING)
                range.hidden = fmaxf(range.hidden, greatest);
            else
                range.first = min(range.first, key / UNIT * UNIT), range.end = (key / UNIT + 1) * UNIT;
        }
        range.end = warp_reduce(range.end, Greatest());
        return {min(warp_reduce(range.first, Least()), range.end), range.end,
                warp_reduce(range.hidden, Greatest())};
    }

    // Whether keys that the masks lower by `hidden` would all get weights of exactly 0 from this thread's
    // queries, and would pass on no NaN. By the Cauchy-Schwarz inequality, lengths bound their scores.
    AB_DEVICE bool may_skip(float hidden) const {
        constexpr float UNDERFLOW = 104, ROUNDING = 1.01F; // exp(-104) is 0 in float32
        const float *lengths =
            input<float>(at, AB_ATTENTION_SUMMARY) + args.key_lengths +
            (int64_t(head.sequence) * args.kv_heads.value + head.kv_number) * args.key_tiles.value;
        float longest = 0;
#pragma unroll 1
        for (int tile = lane; tile * AB_MASK_TILE < head.keys; tile += AB_WARP)
            longest = Greatest()(longest, lengths[tile]);
        longest = warp_reduce(longest, Greatest()) * fabsf(args.params.scale) * ROUNDING;
        bool negligible = true;
#pragma unroll
        for (int own = 0; own < 2; own++) {
            float squares = 0;
#pragma unroll 1
            for (int vector = lane % 4; vector < ROW_VECTORS; vector += 4) {
                auto part = *shared_pointer<Vec<T, VECTOR_WIDTH>>(
                    q_buffer + Products::offset(Products::QUERIES, warp_row + lane / 4 + 8 * own, vector));
#pragma unroll
                for (int i = 0; i < VECTOR_WIDTH; i++)
                    squares = fmaf(part[i], part[i], squares);
            }
            float bound = fmaf(sqrtf(warp_reduce(squares, Sum(), 4)), longest, hidden) + UNDERFLOW;
            negligible &= query + 8 * own >= head.queries || bound < softmax[own].greatest;
        }
        return negligible;
    }

    // Stores the output. It is staged in the shared memory of the warp's queries, so that global stores are
    // whole vectors.
    AB_DEVICE void store() const {
#pragma unroll
        for (int own = 0; own < 2; own++) {
            const float normaliser = softmax[own].normaliser(args, head.keys, 4);
#pragma unroll
            for (int group = 0; group < Products::WIDTH / 8; group++) {
                const int column = group * 8 + lane % 4 * 2;
                const float pair[] = {outputs[group][2 * own] * normaliser,
                                      outputs[group][2 * own + 1] * normaliser};
                *shared_pointer<Vec<T, 2>>(q_buffer +
                                           Products::offset(Products::QUERIES, warp_row + lane / 4 + 8 * own,
                                                            column / VECTOR_WIDTH) +
                                           column % VECTOR_WIDTH * sizeof(T)) = narrow_vec<T>(pair);
            }
        }
        __syncwarp();
        const int vector = lane % ROW_VECTORS, count = args.value_width - vector * VECTOR_WIDTH;
        const int end = min(warp_row + AB_WARP_ROWS, head.queries - head.first_query);
#pragma unroll 1
        for (int row = warp_row + lane / ROW_VECTORS; row < end; row += AB_WARP / ROW_VECTORS) {
            const T *from = shared_pointer<T>(q_buffer + Products::offset(Products::QUERIES, row, vector));
            T *to = static_cast<T *>(at.output) + head.output(args, head.first_query + row) +
                    vector * VECTOR_WIDTH;
            if (count >= VECTOR_WIDTH && is_aligned(to, AB_VECTOR_BYTES))
                *reinterpret_cast<uint4 *>(to) = *reinterpret_cast<const uint4 *>(from);
            else
                for (int i = 0; i < min(count, VECTOR_WIDTH); i++)
                    to[i] = from[i];
        }
    }

    // Where blocks share a query's keys, each leaves its sums for `merge_attention`.
    AB_DEVICE void store_part() const {
#pragma unroll
        for (int own = 0; own < 2; own++) {
            const float total = warp_reduce(softmax[own].total, Sum(), 4);
            if (query + 8 * own >= head.queries)
                continue;
            const int64_t row = head.output(args, query + 8 * own) / args.value_width;
            float *part = static_cast<float *>(at.output) +
                          (row * gridDim.y + blockIdx.y) * (AB_PART_HEADER + Products::WIDTH);
            if (lane % 4 == 0)
                *reinterpret_cast<float2 *>(part) = {softmax[own].greatest, total};
#pragma unroll
            for (int group = 0; group < Products::WIDTH / 8; group++)
                *reinterpret_cast<float2 *>(part + AB_PART_HEADER + group * 8 + lane % 4 * 2) = {
                    outputs[group][2 * own], outputs[group][2 * own + 1]};
        }
    }

    // With a summary of the masks, the hidden keys are visited last, and only if they could matter after all.
    AB_DEVICE void run() {
        // Without a use before the wait, the compiler would work out these addresses after it.
        prefetch(head.q);
        prefetch(head.k);
        prefetch(head.v);
        pdl_wait();
        if (!head.enter_sequence(at, args))
            return;
        fetch<Products::QUERIES>(q_buffer, head.q, args.q[1], head.first_query, head.queries, args.key_width);
        const bool skips = at.inputs[AB_ATTENTION_SUMMARY];
        const int own_first = blockIdx.y * args.keys_per_part;
        const KeyRange range =
            skips ? visible_keys()
                  : KeyRange{own_first, own_first + min(args.keys_per_part, args.keys - own_first)};
#pragma unroll 1
        for (int pass = 0; pass < 3; pass++) {
            attend(pass == 0   ? range.first
                   : pass == 1 ? 0
                               : range.end,
                   min(head.keys, pass == 0   ? range.end
                                  : pass == 1 ? range.first
                                              : head.keys));
            if (!skips || (pass == 0 && __syncthreads_and(may_skip(range.hidden))))
                break;
        }
        if (gridDim.y > 1)
            store_part();
        else
            store();
    }
};

#define AB_FLASH_KERNEL(name, Products, blocks)                                                              \
    AB_KERNEL(flash_##name, ab_attention_args, Products::THREADS, blocks) {                                  \
        Flash<Products>{at, args}.run();                                                                     \
    }
