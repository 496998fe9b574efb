// Argmax, top-k and argsort. A block sorts tiles of a row by a bitonic network, and later passes merge pairs
// of sorted runs. Every pass keeps only the first `kept` of a run.
#include "backends/cuda/kernels/common.cuh"

constexpr int THREADS = AB_SORT_TILE / 2;

// An element's place in the order. No two of a row are equal, so any method is stable.
struct Entry {
    uint64_t key = UINT64_MAX;
    int32_t position = INT32_MAX;

    AB_DEVICE bool operator<(const Entry &other) const {
        return key < other.key || (key == other.key && position < other.position);
    }
};

struct Row {
    const ab_sort_args &args;
    const void *elements;
    int64_t start;

    AB_DEVICE Row(const ab_addresses &at, const ab_sort_args &args_, int64_t number)
        : args(args_), elements(at.inputs[0]), start(offset_of(args.axes, args.x, number)) {
    }

    // Maps a float's bits to an integer that rises with it. -0 is equal to 0, and NaN is the greatest.
    template <class F, class Bits> AB_DEVICE uint64_t real_key(int64_t index) const {
        constexpr Bits SIGN = Bits(1) << (8 * sizeof(Bits) - 1);
        const F real = static_cast<const F *>(elements)[index];
        const Bits bits = real == 0 ? 0 : static_cast<const Bits *>(elements)[index];
        return isnan(real) ? ~Bits(0) : bits & SIGN ? ~bits : bits | SIGN;
    }

    AB_DEVICE Entry operator[](int64_t position) const {
        const int64_t index = start + position;
        const uint64_t key = args.dtype == AB_FLOAT32   ? real_key<float, uint32_t>(index)
                             : args.dtype == AB_FLOAT64 ? real_key<double, uint64_t>(index)
                                                        : static_cast<const uint64_t *>(elements)[index] ^
                                                              uint64_t(args.dtype == AB_INT64) << 63;
        return {args.descending ? ~key : key, int32_t(position)};
    }
};

AB_DEVICE Entry first_among_lanes(Entry own, int lanes) {
    for (int distance = lanes / 2; distance > 0; distance /= 2) {
        Entry other = {__shfl_xor_sync(ALL_LANES, own.key, distance),
                       __shfl_xor_sync(ALL_LANES, own.position, distance)};
        own = other < own ? other : own;
    }
    return own;
}

// Finds the first of each row's order. `span` neighbouring threads share a row: a part of a warp, or the
// whole block.
AB_KERNEL(sort_first, ab_sort_args, THREADS) {
    const int part = threadIdx.x & (args.span - 1);
    const int64_t number = thread_index() / args.span;
    const Row row(at, args, min(number, args.rows - 1));
    Entry first;
    pdl_wait();
#pragma unroll 4
    for (int64_t position = part; position < args.length; position += args.span)
        first = row[position] < first ? row[position] : first;
    first = first_among_lanes(first, min(int(args.span), int(AB_WARP)));
    if (args.span > AB_WARP) {
        Entry *of_warp = shared_memory<Entry>();
        if (threadIdx.x % AB_WARP == 0)
            of_warp[threadIdx.x / AB_WARP] = first;
        __syncthreads();
        first = first_among_lanes(of_warp[threadIdx.x % (args.span / AB_WARP)], args.span / AB_WARP);
    }
    if (part == 0 && number < args.rows)
        static_cast<int64_t *>(at.output)[number] = first.position;
}

// Sorts runs of `span` elements, a power of two. A block has as many runs as fill its tile.
AB_KERNEL(sort_runs, ab_sort_args, THREADS) {
    Entry *entries = shared_memory<Entry>();
    const int span = int(args.span), pitch = min(args.kept, span);
    auto run_of = [&](int i) { return (int64_t(blockIdx.x) * 2 * blockDim.x + i) / span; };
    pdl_wait();
    for (int i = threadIdx.x; i < 2 * blockDim.x; i += blockDim.x) {
        int64_t number = run_of(i), position = divmod(number, int64_t(args.runs)) * span + i % span;
        entries[i] = number < args.rows && position < args.length ? Row(at, args, number)[position] : Entry{};
    }
    for (int size = 2; size <= span; size *= 2)
        for (int distance = size / 2; distance > 0; distance /= 2) {
            __syncthreads();
            // Each size's first round compares mirror images, so that every comparison has one direction.
            const int low = 2 * threadIdx.x - (threadIdx.x & (distance - 1));
            const int high = low ^ (distance == size / 2 ? size - 1 : distance);
            const Entry a = entries[low], b = entries[high];
            if (b < a)
                entries[low] = b, entries[high] = a;
        }
    __syncthreads();
    for (int i = threadIdx.x; i < 2 * blockDim.x; i += blockDim.x)
        if (i % span < pitch && entries[i].position != INT32_MAX)
            static_cast<int64_t *>(at.output)[run_of(i) * pitch + i % span] = entries[i].position;
}

// Merges pairs of runs, each of which is the start of the order of `span` elements. A thread has one entry,
// and finds by bisection how many of the other run's come before it.
AB_KERNEL(merge_runs, ab_sort_args, THREADS) {
    const int64_t pitch = min(int64_t(args.kept), args.span);
    auto count_in = [&](int64_t run) { return min(pitch, args.length - run * args.span); };
    int64_t number = thread_index();
    const int64_t own = divmod(number, pitch), run = divmod(number, int64_t(args.runs));
    if (number >= args.rows || own >= count_in(run))
        return;
    const Row row(at, args, number);
    const int64_t *runs = input<int64_t>(at, AB_SORT_RUNS) + number * args.runs * pitch;
    pdl_wait();
    const Entry entry = row[runs[run * pitch + own]];
    int64_t before = 0;
    for (int64_t end = count_in(run ^ 1); before < end;) {
        const int64_t middle = (before + end) / 2;
        if (row[runs[(run ^ 1) * pitch + middle]] < entry)
            before = middle + 1;
        else
            end = middle;
    }
    const int64_t merged = number * ((args.runs + 1) / 2) + run / 2;
    if (own + before < args.kept)
        static_cast<int64_t *>(at.output)[merged * min(int64_t(args.kept), 2 * args.span) + own + before] =
            entry.position;
}
