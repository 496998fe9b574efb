#include "backends/vulkan/select/tiling.h"

#include "backends/vulkan/shaders/params.h"
#include "base/checked.h"

enum { NARROWEST = 32 }; // a side under this still gets such tiles, since smaller ones are for long sums

// The tables are from an H200. A step counts vectors of a half type.
typedef struct choice {
    ab_vulkan_tiling tiling;
    int64_t least_tiles; // for each hundred multiprocessors
} choice;

// Each has at most AB_COOPERATIVE_SUBGROUPS, and fits in AB_VULKAN_SHARED_BYTES.
static const choice on_matrix_units[] = {
    {{128, 64, 8, 4, 2, 1}, 70}, // not for convolutions, whose registers would leave room for one workgroup
    {{64, 64, 8, 2, 2, 1}, 100}, {{64, 32, 8, 2, 1, 2}, 70},
    {{32, 32, 16, 1, 1, 4}, 30}, {{16, 16, 32, 1, 1, 8}, 0},
};

// Each fits in AB_PLAIN_TILE_QUADS. A thread has 4 or 8 rows, and as many columns. Only the first does not
// split K.
static const choice without[] = {
    {{128, 64, 2, 16, 8, 1}, 200}, {{64, 64, 4, 8, 8, 2}, 100}, {{64, 32, 4, 8, 8, 2}, 130},
    {{32, 32, 8, 8, 8, 4}, 60},    {{16, 16, 16, 4, 4, 16}, 0},
};

int64_t ab_vulkan_count_tiles(ab_vulkan_gemm_size size, ab_vulkan_tiling tiling) {
    return size.matrices * ab_ceil_div(size.rows, tiling.rows) * ab_ceil_div(size.columns, tiling.columns);
}

// On a device whose subgroups and matrices have size 8, as lavapipe's do, each side of the tile is halved.
// That gives a thread as much work as on other chips. Four times as much would take lavapipe a minute to
// compile.
static ab_vulkan_tiling fitted(ab_vulkan_matrices matrices, ab_vulkan_tiling tiling) {
    if (matrices.subgroup_size == 8 && matrices.m == 8 && matrices.n == 8 && matrices.k == 8) {
        tiling.rows /= 2;
        tiling.columns /= 2;
        tiling.step /= 2;
    }
    return tiling;
}

void ab_vulkan_choose_tiling(const ab_vulkan_chip *chip, ab_vulkan_gemm_size size,
                             ab_vulkan_variant *variant) {
    const bool is_cooperative = ab_vulkan_is_cooperative(variant->kernel);
    ab_vulkan_tiling tiling;
    for (const choice *next = is_cooperative ? on_matrix_units + size.is_conv : without;; next++) {
        tiling = is_cooperative ? fitted(chip->matrices, next->tiling) : next->tiling;
        // A tile that is twice as large as the matrix would be mostly empty.
        bool fills = tiling.rows < 2 * ab_max(size.rows, NARROWEST) &&
                     tiling.columns < 2 * ab_max(size.columns, NARROWEST);
        if (next->least_tiles == 0 || size.is_strict ||
            (fills && 100 * ab_vulkan_count_tiles(size, tiling) >= next->least_tiles * chip->multiprocessors))
            break;
    }
    tiling.step *= variant->dtype == AB_FLOAT32 ? 2 : 1;
    variant->tiling = tiling;
    variant->threads =
        tiling.bands * tiling.strips * tiling.slices * (is_cooperative ? chip->matrices.subgroup_size : 1);
}

// The workgroup has at most one thread for each run of AB_RUN scores in a block.
ab_vulkan_tiling ab_vulkan_attention_tiling(const ab_vulkan_chip *chip) {
    ab_vulkan_tiling tiling =
        fitted(chip->matrices, (ab_vulkan_tiling){.rows = 32, .columns = 64, .slices = 1});
    int64_t runs = (int64_t)tiling.rows * tiling.columns / AB_RUN;
    tiling.bands = tiling.rows / chip->matrices.m;
    tiling.strips =
        (uint32_t)ab_min(AB_COOPERATIVE_SUBGROUPS, runs / chip->matrices.subgroup_size) / tiling.bands;
    return tiling;
}
