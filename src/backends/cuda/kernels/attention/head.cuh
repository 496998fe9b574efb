// What the attention kernels share: finding a block's operands, reading the masks, and the online softmax.
#pragma once

#include "backends/cuda/kernels/attention/online_softmax.cuh"

// The tokens of one sequence, on the side of the queries or of the keys. Earlier kernels may write the
// offsets, so this is made only after `pdl_wait`.
struct Tokens {
    int first, count;

    AB_DEVICE Tokens(const ab_addresses &at, int offsets_input, int sequence, int unpacked_count) {
        const int32_t *offsets = input<int32_t>(at, offsets_input);
        first = offsets ? offsets[sequence] : 0;
        count = offsets ? offsets[sequence + 1] - first : unpacked_count;
    }
};

// The mask and `keep` of one head. Queries and keys past their end are clamped to the last, so a load needs
// no branch. What they hold beyond a sequence's length is read too, but those scores are then replaced or
// never stored.
struct Masks {
    const ab_addresses &at;
    const ab_attention_args &args;
    int sequence, head;

    template <class T> AB_DEVICE const T *row(int position, const int64_t (&strides)[4], int query) const {
        return input<T>(at, position) + sequence * strides[0] + head * strides[1] +
               min(query, args.queries - 1) * strides[2];
    }

    template <class Mask> AB_DEVICE float addend_as(int query, int key) const {
        return widen(row<Mask>(AB_ATTENTION_MASK, args.mask, query)[min(key, args.keys - 1) * args.mask[3]]);
    }

    // T is the type of Q, K and V.
    template <class T> AB_DEVICE float addend(int query, int key) const {
        return !at.inputs[AB_ATTENTION_MASK] ? 0
               : args.float_mask             ? addend_as<float>(query, key)
                                             : addend_as<T>(query, key);
    }

    AB_DEVICE bool is_replaced(int query, int key) const {
        return at.inputs[AB_ATTENTION_KEEP] &&
               !row<uint8_t>(AB_ATTENTION_KEEP, args.keep, query)[min(key, args.keys - 1) * args.keep[3]];
    }
};

// The head and the queries that a block works on.
template <class T> struct Head {
    const T *q, *k, *v;
    int sequence, number, kv_number, first_query;
    int first_token, queries, keys; // of the sequence

    AB_DEVICE Head(const ab_addresses &at, const ab_attention_args &args, int queries_per_block) {
        uint32_t index = blockIdx.x;
        // Under a causal mask the last queries have the most work, so they start first.
        first_query = (args.query_tiles.value - 1 - divmod(index, args.query_tiles)) * queries_per_block;
        uint32_t head = number = divmod(index, args.heads);
        divmod(head, args.group);
        kv_number = head;
        sequence = index;
        q = input<T>(at, AB_ATTENTION_Q) + sequence * args.q[0] + number * args.q[2];
        k = input<T>(at, AB_ATTENTION_K) + sequence * args.k[0] + kv_number * args.k[2];
        v = input<T>(at, AB_ATTENTION_V) + sequence * args.v[0] + kv_number * args.v[2];
    }

    // Narrows a packed batch to the block's sequence, and returns false if that has no queries for the block.
    AB_DEVICE bool enter_sequence(const ab_addresses &at, const ab_attention_args &args) {
        const Tokens own(at, AB_ATTENTION_QUERY_OFFSETS, sequence, args.queries);
        const Tokens other(at, AB_ATTENTION_KEY_OFFSETS, sequence, args.keys);
        first_token = own.first;
        queries = own.count;
        keys = other.count;
        q += own.first * args.q[1];
        k += other.first * args.k[1];
        v += other.first * args.v[1];
        return first_query < queries;
    }

    // Where a query's results start in the output.
    AB_DEVICE int64_t output(const ab_attention_args &args, int query) const {
        return sequence * args.output[0] + (first_token + query) * args.output[1] + number * args.output[2];
    }
};
