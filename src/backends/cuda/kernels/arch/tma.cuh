// Hopper's Tensor Memory Accelerator (TMA). One thread asks for a box of a tensor, which a tensor map
// describes, and an mbarrier in shared memory counts the bytes as they arrive. Elements outside the tensor
// load as zeros, and are skipped by stores.
#pragma once

#include "backends/cuda/kernels/arch/mma.cuh"

// An mbarrier. A waiter names the parity of the phase whose completion it waits for.
struct MBarrier {
    uint64_t state;

    AB_DEVICE void init(int arrivals) {
        asm volatile("mbarrier.init.shared::cta.b64 [%0], %1;" ::"r"(shared_address(this)), "r"(arrivals)
                     : "memory");
    }

    AB_DEVICE void arrive() {
        asm volatile("mbarrier.arrive.shared::cta.b64 _, [%0];" ::"r"(shared_address(this)) : "memory");
    }

    // Stores a vector in the shared memory of block number `rank` of the cluster, where this barrier's
    // counterpart counts its bytes.
    AB_DEVICE void send(uint32_t rank, uint32_t to, const float (&values)[4]) {
        asm volatile("{ .reg .b32 to, barrier;\n"
                     "  mapa.shared::cluster.u32 to, %0, %2;\n"
                     "  mapa.shared::cluster.u32 barrier, %1, %2;\n"
                     "  st.async.weak.shared::cluster.mbarrier::complete_tx::bytes.v4.f32"
                     " [to], {%3, %4, %5, %6}, [barrier]; }" ::"r"(to),
                     "r"(shared_address(this)), "r"(rank), "f"(values[0]), "f"(values[1]), "f"(values[2]),
                     "f"(values[3])
                     : "memory");
    }

    // Arrives, and keeps the phase open until TMA has also delivered this many bytes.
    AB_DEVICE void arrive_expecting(int bytes) {
        asm volatile("mbarrier.arrive.expect_tx.shared::cta.b64 _, [%0], %1;" ::"r"(shared_address(this)),
                     "r"(bytes)
                     : "memory");
    }

    AB_DEVICE void await(uint32_t parity) {
        for (uint32_t ended = 0; !ended;)
            asm volatile("{ .reg .pred ended;\n"
                         "  mbarrier.try_wait.parity.shared::cta.b64 ended, [%1], %2;\n"
                         "  selp.u32 %0, 1, 0, ended; }"
                         : "=r"(ended)
                         : "r"(shared_address(this)), "r"(parity)
                         : "memory");
    }
};

AB_DEVICE void prefetch_tensor_map(const ab_tensor_map &map) {
    asm volatile("prefetch.tensormap [%0];" ::"l"(&map) : "memory");
}

AB_DEVICE void tma_prefetch(const ab_tensor_map &map, int column, int row) {
    asm volatile("cp.async.bulk.prefetch.tensor.2d.L2.global [%0, {%1, %2}];" ::"l"(&map), "r"(column),
                 "r"(row)
                 : "memory");
}

AB_DEVICE void tma_load(uint32_t to, MBarrier &arrival, const ab_tensor_map &map, int column, int row) {
    asm volatile("cp.async.bulk.tensor.2d.shared::cluster.global.mbarrier::complete_tx::bytes"
                 " [%0], [%1, {%3, %4}], [%2];" ::"r"(to),
                 "l"(&map), "r"(shared_address(&arrival)), "r"(column), "r"(row)
                 : "memory");
}

// The corner of a window in a batch of images.
struct Corner {
    int x, y, image;
};

// Loads one filter tap of each of a run of consecutive windows, starting at `first` (TMA's im2col mode).
AB_DEVICE void tma_load_im2col(uint32_t to, MBarrier &arrival, const ab_tensor_map &map, Corner first,
                               int channel, uint16_t across, uint16_t down) {
    asm volatile("cp.async.bulk.tensor.4d.shared::cluster.global.im2col.mbarrier::complete_tx::bytes"
                 " [%0], [%1, {%3, %4, %5, %6}], [%2], {%7, %8};" ::"r"(to),
                 "l"(&map), "r"(shared_address(&arrival)), "r"(channel), "r"(first.x), "r"(first.y),
                 "r"(first.image), "h"(across), "h"(down)
                 : "memory");
}

AB_DEVICE void tma_store(const ab_tensor_map &map, int column, int row, uint32_t from) {
    asm volatile("cp.async.bulk.tensor.2d.global.shared::cta.bulk_group [%0, {%1, %2}], [%3];\n"
                 "cp.async.bulk.commit_group;" ::"l"(&map),
                 "r"(column), "r"(row), "r"(from)
                 : "memory");
}

// Waits until this thread's TMA stores, but for the latest PENDING, have read their source. Shared memory
// must outlive those reads. The end of the kernel waits for their writes.
template <int PENDING> AB_DEVICE void tma_store_wait() {
    asm volatile("cp.async.bulk.wait_group.read %0;" ::"n"(PENDING) : "memory");
}

// Stores four 8 x 8 matrices from registers to shared memory, in the layout that `ldmatrix` reads.
AB_DEVICE void stmatrix(uint32_t address, const uint32_t (&from)[4]) {
    asm volatile("stmatrix.sync.aligned.m8n8.x4.shared.b16 [%0], {%1, %2, %3, %4};" ::"r"(address),
                 "r"(from[0]), "r"(from[1]), "r"(from[2]), "r"(from[3])
                 : "memory");
}
