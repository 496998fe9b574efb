// Kernels that prepare the operands of an integer GEMM, where its zero points or its shape call for that.
#include "backends/cuda/kernels/bytes.cuh"

constexpr int THREADS = 256;

// Writes an image with its padding, which is its zero point, and with whole vectors for each group of
// channels. A pixel may join several neighbouring taps, as in im2row. A thread makes one vector.
AB_KERNEL(pad_image, ab_pad_image_args, THREADS) {
    if (thread_index() >= args.vectors)
        return;
    uint32_t image = thread_index();
    const int first = divmod(image, args.group_vectors) * AB_VECTOR_BYTES, group = divmod(image, args.groups);
    const int64_t x = int64_t(divmod(image, args.out_width)) * args.step - args.left;
    const int64_t y = int64_t(divmod(image, args.out_height)) - args.top;
    const bool has_line = uint64_t(y) < uint64_t(args.height);
    const uint8_t *pixel = input<uint8_t>(at, AB_CONV_X) + image * args.x[0] + y * args.x[1] + x * args.x[2] +
                           group * args.channels.value;
    const int count = args.taps * args.channels.value - first;
    pdl_wait();
    Bytes<AB_VECTOR_BYTES> vector;
    if (has_line && x >= 0 && x + args.taps <= args.width && args.adjacent_taps) {
        vector = load_bytes<AB_VECTOR_BYTES>(pixel + first, count);
    } else {
        const uint8_t *zeros = input<uint8_t>(at, AB_INTEGER_ROW_ZERO);
        const uint32_t zero = zeros ? zeros[image * args.zero_stride] : 0;
        vector = low_bytes<AB_VECTOR_BYTES>([&](int i) -> uint32_t {
            uint32_t tap = first + i, channel = divmod(tap, args.channels);
            const int64_t across = int64_t(tap) * args.dilation;
            if (i >= count)
                return 0;
            return has_line && uint64_t(x + across) < uint64_t(args.width)
                       ? pixel[across * args.x[2] + channel]
                       : zero;
        });
    }
    static_cast<Bytes<AB_VECTOR_BYTES> *>(at.output)[thread_index()] = vector;
}

// Adds up the bytes of each row of a vectorized factor. A power of two of neighbouring threads share a row.
AB_KERNEL(row_totals, ab_row_totals_args, THREADS) {
    constexpr int ONES = 0x01010101;
    const int64_t number = int64_t(blockIdx.x) * blockDim.y + threadIdx.y;
    const uint4 *row =
        input<uint4>(at, 0) + offset_of(args.rows, args.row_strides, min(number, args.count - 1));
    pdl_wait();
    uint32_t total = 0;
    for (int64_t term = threadIdx.x; term < args.vectors; term += blockDim.x) {
        const uint4 vector = row[offset_of(args.terms, args.term_strides, term)];
        const uint32_t words[] = {vector.x, vector.y, vector.z, vector.w};
#pragma unroll
        for (uint32_t word : words)
            total += args.is_signed ? __dp4a(int(word), ONES, 0) : __dp4a(word, uint32_t(ONES), 0U);
    }
    total = warp_reduce(total, Sum(), blockDim.x);
    if (threadIdx.x == 0 && number < args.count)
        static_cast<uint32_t *>(at.output)[number] = total;
}
