// How a GEMM's operands reach shared memory by TMA: through a ring of stages, which one producer thread
// fills.
#pragma once

#include "backends/cuda/kernels/arch/tma.cuh"

// A stage is full when its operands have arrived, and empty when every warp that reads it is done.
__shared__ MBarrier full_barrier[AB_MOST_STAGES], empty_barrier[AB_MOST_STAGES];

// A position in the ring.
template <class Tile> struct Stage {
    int index = 0;
    uint32_t phase = 0;

    AB_DEVICE uint32_t address() const {
        return shared_address(shared_memory<char>()) + index * Tile::STAGE_BYTES;
    }

    AB_DEVICE void advance(const ab_gemm_args &args) {
        if (++index == args.stages)
            index = 0, phase++;
    }

    AB_DEVICE void await_full() const {
        full_barrier[index].await(phase % 2);
    }

    AB_DEVICE void await_empty() const {
        if (phase > 0)
            empty_barrier[index].await((phase - 1) % 2);
    }

    // The producer calls this before it loads so many bytes into the stage.
    AB_DEVICE void claim(int bytes) const {
        await_empty();
        full_barrier[index].arrive_expecting(bytes);
    }
};

// These two load A for the tile that starts at `row`. T is the type of its elements.
template <class T> struct TiledLoads {
    int row;

    AB_DEVICE TiledLoads(const ab_gemm_args &, int row_) : row(row_) {
    }

    AB_DEVICE void fetch(const ab_gemm_args &args, const ab_tensor_map &map, uint32_t to, MBarrier &arrival,
                         int step) const {
        tma_load(to, arrival, map, column_of_b(args, step), row);
    }

    static AB_DEVICE int column_of_b(const ab_gemm_args &, int step) {
        return step * (ROW_BYTES / sizeof(T));
    }
};

// A step never straddles two filter taps. Where a pixel's channels end within a step, A has zeros, which meet
// the next tap's weights.
template <class T> struct Im2colLoads {
    Corner first;

    AB_DEVICE Im2colLoads(const ab_gemm_args &args, int row) {
        uint32_t pixel = row;
        const ab_image &image = args.image;
        first.x = divmod(pixel, image.out_width) * image.window.stride[1] - image.window.pad_before[1];
        first.y = divmod(pixel, image.out_height) * image.window.stride[0] - image.window.pad_before[0];
        first.image = pixel;
    }

    AB_DEVICE void fetch(const ab_gemm_args &args, const ab_tensor_map &map, uint32_t to, MBarrier &arrival,
                         int step) const {
        const ab_image &image = args.image;
        uint32_t tap = step, channel = divmod(tap, image.tap_steps) * (ROW_BYTES / sizeof(T));
        uint32_t across = divmod(tap, image.window_width) * image.window.dilation[1];
        tma_load_im2col(to, arrival, map, first, channel, across, tap * image.window.dilation[0]);
    }

    static AB_DEVICE int column_of_b(const ab_gemm_args &args, int step) {
        uint32_t tap = step, vector = divmod(tap, args.image.tap_steps) * AB_STEP_VECTORS;
        return (tap * args.image.pixel_vectors.value + vector) * (AB_VECTOR_BYTES / sizeof(T));
    }
};
