// The epilogue of AB_INTEGER_MATMUL and AB_INTEGER_CONV, with the roundings that primitive.h specifies.
//
// The tensor cores multiply the bytes as they are. With zero points a and b,
//   (A - a) (B - b) = A B - a (the total of B's column) - b (the total of the row of A - a).
#pragma once

#include "backends/cuda/kernels/bytes.cuh"
#include "backends/cuda/kernels/gemm/epilogue.cuh"

// Adding this rounds a small float to the nearest even integer, which the low bits of the sum then hold.
constexpr float ROUNDER = 0x1.8p23F;

// Rounds to bytes, and adds the residual if it is of bytes too.
AB_DEVICE Bytes<AB_VEC8> requantize(const ab_integer_args &args, float (&values)[AB_VEC8],
                                    Bytes<AB_VEC8> residual) {
    transform(values, [&](float x) { return clip(x, args.steps.low, args.steps.high) + ROUNDER; });
    if (args.adds_bytes) {
        // Flipping a signed byte's top bit adds 128 to it.
        const uint32_t top_bits = args.output == AB_INT8 ? 0x80808080 : 0;
        const float offset = 0x1p23F + float(args.add.residual_zero + int(top_bits & 0xff));
        residual = {{residual.words[0] ^ top_bits, residual.words[1] ^ top_bits}};
#pragma unroll
        for (int i = 0; i < AB_VEC8; i++) {
            float sum = __fadd_rn(__fmul_rn(values[i] - ROUNDER, args.add.scale),
                                  __fmul_rn(residual.plus_2_to_23(i) - offset, args.add.residual_scale));
            values[i] = clip(sum, args.added_steps.low, args.added_steps.high) + ROUNDER;
        }
    }
    // With 256 added, every step is under 512, and only NaN is cut to that multiple of 256.
    const uint32_t shift = 256 + args.zero - __float_as_uint(ROUNDER);
    return low_bytes<AB_VEC8>([&](int i) { return min(__float_as_uint(values[i]) + shift, 512U); });
}

template <class Tile> struct IntegerEpilogue : TileShare<uint32_t, Tile> {
    using Share = TileShare<uint32_t, Tile>;
    using Share::column, Share::end_row, Share::first_row, Share::ROW_STEP, Share::width;

    const ab_addresses &at;
    const ab_gemm_args &args;
    const TilePlace &place;

    AB_DEVICE IntegerEpilogue(const ab_addresses &at_, const ab_gemm_args &args_, const TilePlace &place_)
        : Share(args_, place_), at(at_), args(args_), place(place_) {
    }

    // Loads this thread's part of a vector of float32 or int32, whose matrix starts at element `first`.
    AB_DEVICE Vec8<float> load_columns(int position, int64_t first, int64_t stride, float absent = 0) const {
        Vec8<float> columns =
            narrow_vec<float, AB_VEC8>({absent, absent, absent, absent, absent, absent, absent, absent});
        const float *from = input<float>(at, position);
        if (!from)
            return columns;
        from += (first + place.column + column) * stride;
        if (stride == 1)
            return load_vec8(from, width);
#pragma unroll
        for (int i = 0; i < AB_VEC8; i++)
            if (i < width)
                columns.words[i] = __float_as_uint(from[i * stride]);
        return columns;
    }

    AB_DEVICE Vec8<float> load_scales() const {
        return load_columns(AB_INTEGER_COLUMN_SCALE, place.bias, args.integer.column_scale_stride, 1);
    }

    AB_DEVICE Vec8<float> load_totals() const {
        return load_columns(AB_INTEGER_COLUMN_TOTALS, int64_t(place.matrix) * args.columns, 1);
    }

    AB_DEVICE Vec8<float> load_biases(ab_dtype dtype) const {
        return args.integer.bias == dtype ? load_columns(AB_MATMUL_BIAS, place.bias, 1) : Vec8<float>{};
    }

    AB_DEVICE int64_t offset_in(const ab_strides &strides, int row) const {
        return offset_of(args.integer.rows, strides, place.matrix * args.integer.row_batch + place.row + row);
    }

    AB_DEVICE uint32_t zero_at(int64_t offset) const {
        const uint8_t *zeros = input<uint8_t>(at, AB_INTEGER_ROW_ZERO);
        return !zeros ? 0 : args.integer.signed_a ? int8_t(zeros[offset]) : zeros[offset];
    }

    AB_DEVICE Bytes<AB_VEC8> load_residual_bytes(int row) const {
        return args.integer.adds_bytes && row < end_row
                   ? load_bytes<AB_VEC8>(this->template residual_at<uint8_t>(at, args, place, row), width)
                   : Bytes<AB_VEC8>{};
    }

    AB_DEVICE void prefetch_operands() const {
        if (args.integer.adds_bytes)
            this->template prefetch_residual<uint8_t>(at, args, place);
        else
            this->template prefetch_residual<float>(at, args, place);
    }

    // Static quantisation gives bytes, and treats all rows alike.
    AB_DEVICE void finish_static() const {
        const Vec8<float> scales = load_scales(), biases = load_biases(AB_FLOAT32), totals = load_totals();
        const Vec8<float> integer_biases = load_biases(AB_INT32);
        const uint32_t zero = zero_at(0);
        Bytes<AB_VEC8> next = load_residual_bytes(first_row);
        this->for_each_row([&](int row) {
            uint32_t sums[AB_VEC8];
#pragma unroll
            for (int i = 0; i < AB_VEC8; i++)
                sums[i] = integer_biases.words[i] - zero * totals.words[i];
            this->add_accumulators(sums, row);
            float values[AB_VEC8];
#pragma unroll
            for (int i = 0; i < AB_VEC8; i++)
                values[i] = __fadd_rn(__fmul_rn(float(int32_t(sums[i])), scales[i]), biases[i]);
            const Bytes<AB_VEC8> residual = next;
            next = load_residual_bytes(row + ROW_STEP);
            store_bytes(this->template output_at<uint8_t>(at, args, place, row), width,
                        requantize(args.integer, values, residual));
        });
    }

    AB_DEVICE void subtract_zeros(uint32_t (&sums)[AB_VEC8], int row, const Vec8<float> &totals) const {
        const uint32_t zero = zero_at(offset_in(args.integer.row_zero, row));
#pragma unroll
        for (int i = 0; i < AB_VEC8; i++)
            sums[i] -= zero * totals.words[i];
        if (const uint32_t *row_totals = input<uint32_t>(at, AB_INTEGER_ROW_TOTALS)) {
            const Vec8<float> zeros =
                load_columns(AB_INTEGER_COLUMN_ZERO, place.bias, args.integer.column_zero_stride);
            const uint32_t total =
                row_totals[int64_t(place.matrix) * args.rows + place.row + row] - zero * args.integer.depth;
#pragma unroll
            for (int i = 0; i < AB_VEC8; i++)
                sums[i] -= total * zeros.words[i];
        }
    }

    AB_DEVICE void dequantize(float (&values)[AB_VEC8], const uint32_t (&sums)[AB_VEC8], int row,
                              const Vec8<float> &scales, const Vec8<float> &biases) const {
        const float *row_scales = input<float>(at, AB_INTEGER_ROW_SCALE);
        const float row_scale = row_scales ? row_scales[offset_in(args.integer.row_scale, row)] : 1;
        const bool with_residual = at.inputs[AB_MATMUL_RESIDUAL] && !args.integer.adds_bytes;
        const Vec8<float> residual =
            load_vec8(this->template residual_at<float>(at, args, place, row), with_residual ? width : 0);
#pragma unroll
        for (int i = 0; i < AB_VEC8; i++)
            values[i] = __fadd_rn(__fmul_rn(float(int32_t(sums[i])), row_scale * scales[i]),
                                  args.integer.bias == AB_FLOAT32 ? biases[i] : 0);
        finish_values<float>(
            args.activation, with_residual, [&](int i) { return residual[i]; }, values);
    }

    AB_DEVICE void finish_any() const {
        const Vec8<float> scales = load_scales(), biases = load_biases(args.integer.bias),
                          totals = load_totals();
        this->for_each_row([&](int row) {
            uint32_t sums[AB_VEC8];
#pragma unroll
            for (int i = 0; i < AB_VEC8; i++)
                sums[i] = args.integer.bias == AB_INT32 ? biases.words[i] : 0;
            this->add_accumulators(sums, row);
            subtract_zeros(sums, row, totals);
            float values[AB_VEC8];
            if (args.integer.output != AB_INT32)
                dequantize(values, sums, row, scales, biases);
            else
#pragma unroll
                for (int i = 0; i < AB_VEC8; i++)
                    values[i] = __uint_as_float(sums[i]);
            if (args.integer.output == AB_INT32 || args.integer.output == AB_FLOAT32)
                store_vec(this->template output_at<float>(at, args, place, row), width, values);
            else
                store_bytes(this->template output_at<uint8_t>(at, args, place, row), width,
                            requantize(args.integer, values, load_residual_bytes(row)));
        });
    }

    AB_DEVICE void finish(const typename Tile::Accumulators &accumulators) const {
        Share::write_accumulators(accumulators);
        if (args.integer.is_static)
            finish_static();
        else
            finish_any();
    }
};
