// Kernels that move elements without looking at them: copy, gather, row padding and im2row.
#include "backends/cuda/kernels/copy/indices.cuh"
#include "backends/cuda/kernels/elementwise/element.cuh"

constexpr int THREADS = 256;

AB_KERNEL(copy, ab_copy_args, THREADS) {
    if (thread_index() >= args.units)
        return;
    int64_t from = 0, to = 0;
    for_each_axis(args.axes, thread_index(), [&](int axis, int64_t position) {
        from += position * args.from.along[axis];
        to += position * args.to.along[axis];
    });
    pdl_wait();
    with_unit(args.unit_bytes, [&](auto zero) {
        using Unit = decltype(zero);
        static_cast<Unit *>(at.output)[to] = input<Unit>(at, 0)[from];
    });
}

// A thread's units in one tile, when neighbouring threads go along the side `near`. They are `gap` apart
// along the other side.
struct TileWalk {
    int along, across, gap;

    AB_DEVICE explicit TileWalk(const ab_tile_side &near)
        : along(threadIdx.x & ((1 << near.shift) - 1)), across(threadIdx.x >> near.shift),
          gap(AB_COPY_TILE_THREADS >> near.shift) {
    }
};

template <class Unit> AB_DEVICE void copy_tile(const ab_addresses &at, const ab_tile_copy_args &args) {
    constexpr int COUNT = AB_COPY_TILE / AB_COPY_TILE_THREADS;
    const ab_tile_side &a = args.sides[0], &b = args.sides[1];
    uint32_t index = blockIdx.x;
    const int64_t first_a = int64_t(divmod(index, a.tiles)) << a.shift,
                  first_b = int64_t(divmod(index, b.tiles)) << b.shift;
    const Unit *from =
        input<Unit>(at, 0) + offset_of(args.others, args.from, index) + first_a * a.from + first_b * b.from;
    Unit *to = static_cast<Unit *>(at.output) + offset_of(args.others, args.to, index) + first_a * a.to +
               first_b * b.to;
    const TileWalk reading(a), writing(args.turns ? b : a);
    auto left = [](int64_t size, int64_t first) { return int(min(size - first, int64_t(AB_COPY_TILE))); };
    const int readable =
        reading.along < left(a.filled, first_a) ? left(b.filled, first_b) - reading.across : 0;
    from += reading.along * a.from + reading.across * b.from;
    pdl_wait();
    Unit units[COUNT];
#pragma unroll
    for (int n = 0; n < COUNT; n++, from += reading.gap * b.from)
        units[n] = n * reading.gap < readable ? *from : 0;
    if (args.turns) {
        uint32_t *tile = shared_memory<uint32_t>();
        const int pitch = (1 << a.shift) + 1;
#pragma unroll
        for (int n = 0; n < COUNT; n++)
            tile[(reading.across + n * reading.gap) * pitch + reading.along] = units[n];
        __syncthreads();
#pragma unroll
        for (int n = 0; n < COUNT; n++)
            units[n] = Unit(tile[writing.along * pitch + writing.across + n * writing.gap]);
    }
    const int left_a = left(a.size, first_a), left_b = left(b.size, first_b);
    const int writable =
        writing.along < (args.turns ? left_b : left_a) ? (args.turns ? left_a : left_b) - writing.across : 0;
    const int64_t near = args.turns ? b.to : a.to, far = args.turns ? a.to : b.to;
    to += writing.along * near + writing.across * far;
#pragma unroll
    for (int n = 0; n < COUNT; n++, to += writing.gap * far)
        if (n * writing.gap < writable)
            *to = units[n];
}

// Copies small units. A block has a tile of two axes, which it transposes in shared memory if need be.
AB_KERNEL(copy_tiles, ab_tile_copy_args, AB_COPY_TILE_THREADS) {
    if (args.unit_bytes == 1)
        copy_tile<uint8_t>(at, args);
    else if (args.unit_bytes == 2)
        copy_tile<uint16_t>(at, args);
    else
        copy_tile<uint32_t>(at, args);
}

AB_KERNEL(gather, ab_gather_args, THREADS) {
    int64_t unit = thread_index();
    if (unit >= args.units)
        return;
    int64_t from = 0, row = 0;
    for_each_axis(args.axes, unit, [&](int axis, int64_t position) {
        from += position * args.data.along[axis];
        row = axis == args.fault_axis ? position : row;
    });
    pdl_wait();
    const bool in_range = follow_indices(at, args, unit, from);
    with_unit(args.unit_bytes, [&](auto zero) {
        using Unit = decltype(zero);
        static_cast<Unit *>(at.output)[unit] = in_range ? input<Unit>(at, AB_GATHER_DATA)[from] : zero;
    });
    if (!in_range)
        raise_fault(at, row, args.fault_tag);
}

// Assembles vector number `vector` of a row, whose elements are `fetch(row, column)`.
template <class Element, class Fetch>
AB_DEVICE uint4 collect(const Element *row, int64_t vector, Fetch fetch) {
    constexpr int COUNT = AB_VECTOR_BYTES / sizeof(Element), PER_WORD = COUNT / 4;
    uint32_t words[4] = {};
#pragma unroll
    for (int i = 0; i < COUNT; i++)
        words[i / PER_WORD] |= uint32_t(fetch(row, vector * COUNT + i))
                               << (i % PER_WORD * 8 * sizeof(Element));
    return {words[0], words[1], words[2], words[3]};
}

template <class Fetch>
AB_DEVICE uint4 collect_vector(const ab_addresses &at, int element_bytes, int64_t start, int64_t vector,
                               Fetch fetch) {
    if (element_bytes == 1)
        return collect(input<uint8_t>(at, 0) + start, vector, fetch);
    return element_bytes == 2 ? collect(input<uint16_t>(at, 0) + start, vector, fetch)
                              : collect(input<uint32_t>(at, 0) + start, vector, fetch);
}

// Lays out rows of any strides as whole vectors, padded with zeros. A thread makes one vector.
AB_KERNEL(pad_rows, ab_pad_args, THREADS) {
    int64_t index = thread_index();
    if (index >= args.rows * args.vectors)
        return;
    // For coalesced loads, neighbouring threads go along a contiguous row. If the row is strided, they go
    // across rows, which are then probably adjacent.
    bool along_rows = args.step == 1;
    int64_t inner = divmod(index, along_rows ? args.vectors : args.rows);
    int64_t row = along_rows ? index : inner, vector = along_rows ? inner : index;
    int64_t start = offset_of(args.axes, args.strides, row);
    pdl_wait();
    static_cast<uint4 *>(at.output)[row * args.vectors + vector] =
        collect_vector(at, args.element_bytes, start, vector, [&](auto *from, int64_t column) {
            return column < args.width ? from[column * args.step] : 0;
        });
}

// im2row: joins the taps of each row of each window into one wide pixel, with zeros for what lies outside the
// image. A thread makes one vector.
AB_KERNEL(im2row, ab_im2row_args, THREADS) {
    if (thread_index() >= args.vectors)
        return;
    const ab_window &window = args.window;
    uint32_t image = thread_index(), vector = divmod(image, args.pixel_vectors);
    int64_t left = int64_t(divmod(image, args.out_width)) * window.stride[1] - window.pad_before[1];
    int64_t y = divmod(image, args.height), start = image * args.x.along[0] + y * args.x.along[1];
    uint32_t tap = vector * (AB_VECTOR_BYTES / args.element_bytes), channel = divmod(tap, args.channels);
    int64_t x = left + int64_t(tap) * window.dilation[1];
    int64_t pixel = x * args.x.along[2], within = channel * args.x.along[3];
    pdl_wait();
    static_cast<uint4 *>(at.output)[thread_index()] =
        collect_vector(at, args.element_bytes, start, vector, [&](auto *from, int64_t) {
            bool present = int(tap) < window.size[1] && uint64_t(x) < uint64_t(args.width);
            uint32_t element = present ? from[pixel + within] : 0;
            within += args.x.along[3];
            if (++channel == args.channels.value) {
                channel = within = 0, tap++;
                x += window.dilation[1], pixel += window.dilation[1] * args.x.along[2];
            }
            return element;
        });
}
