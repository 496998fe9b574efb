// The epilogue of AB_INTEGER_MATMUL and AB_INTEGER_CONV, with the roundings that primitive.h specifies.
//
// The tensor cores multiply the bytes as they are. With zero points a and b,
//   (A - a) (B - b) = A B - a (the total of B's column) - b (the total of the row of A - a).
#pragma once

#include "backends/cuda/kernels/bytes.cuh"
#include "backends/cuda/kernels/gemm/static_epilogue.cuh"

template <class Tile> struct IntegerEpilogue : TileShare<uint32_t, Tile> {
    using Share = TileShare<uint32_t, Tile>;
    using Share::column, Share::end_row, Share::first_row, Share::ROW_STEP, Share::width;

    const ab_addresses &at;
    const ab_gemm_args &args;
    const TilePlace &place;
    StaticEpilogue<Tile> static_epilogue{at, args, place};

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

    AB_DEVICE int64_t offset_in(const ab_strides &strides, int row) const {
        return offset_of(args.integer.rows, strides, place.matrix * args.integer.row_batch + place.row + row);
    }

    AB_DEVICE uint32_t zero_at(int64_t offset) const {
        const uint8_t *zeros = input<uint8_t>(at, AB_INTEGER_ROW_ZERO);
        return !zeros ? 0 : args.integer.signed_a ? int8_t(zeros[offset]) : zeros[offset];
    }

    AB_DEVICE void prefetch_operands() const {
        if (args.static_epilogue)
            return;
        if (args.integer.adds_bytes)
            this->template prefetch_residual<uint8_t>(at, args, place);
        else
            this->template prefetch_residual<float>(at, args, place);
    }

    AB_DEVICE void load_operands() {
        if (args.static_epilogue)
            static_epilogue.load_operands();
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

    AB_DEVICE void store_requantized(const float (&values)[AB_VEC8], int row) const {
        Bytes<AB_VEC8> bytes = load_bytes<AB_VEC8>(this->template residual_at<uint8_t>(at, args, place, row),
                                                   args.integer.adds_bytes ? width : 0);
        with_requantizer(args.integer, [&](auto requantize) {
#pragma unroll
            for (int i = 0; i < AB_VEC8; i += 4) {
                uint32_t &word = bytes.words[i / 4];
                word = __byte_perm(requantize(values[i], values[i + 1], word),
                                   requantize(values[i + 2], values[i + 3], word >> 16), 0x5410);
            }
        });
        store_bytes(this->template output_at<uint8_t>(at, args, place, row), width, bytes);
    }

    AB_DEVICE void finish(const typename Tile::Accumulators &accumulators) const {
        if (args.static_epilogue)
            return static_epilogue.finish(accumulators);
        Share::write_accumulators(accumulators);
        const Vec8<float> scales = load_columns(AB_INTEGER_COLUMN_SCALE, place.bias,
                                                args.integer.column_scale_stride, 1),
                          biases = load_columns(AB_MATMUL_BIAS, place.bias, 1),
                          totals =
                              load_columns(AB_INTEGER_COLUMN_TOTALS, int64_t(place.matrix) * args.columns, 1);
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
                store_requantized(values, row);
        });
    }
};
