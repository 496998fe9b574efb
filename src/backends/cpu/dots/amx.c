// Intel's AMX. It has eight tile registers of 16 rows by 64 bytes. Four hold 2 x 2 tiles of sums, two hold A
// and two B, so that each tile that is loaded is used twice.
#include <immintrin.h>

#include "backends/cpu/dots/dots.h"
#include "base/checked.h"

enum { SIDE = 16, TILE_BYTES = SIDE * AB_DOT_LINE, SUMS_STRIDE = AB_SUMS_WIDTH * sizeof(uint32_t) };

typedef struct configuration {
    _Alignas(64) uint8_t palette;
    uint8_t first_row, reserved[14];
    uint16_t row_bytes[16];
    uint8_t rows[16];
} configuration;

static const configuration whole_tiles = {
    .palette = 1, .row_bytes = {64, 64, 64, 64, 64, 64, 64, 64}, .rows = {16, 16, 16, 16, 16, 16, 16, 16}};

// The intrinsics take their registers' numbers as tokens.
#define ADD_PRODUCT(sums, a, b)                                                                              \
    do {                                                                                                     \
        if (of_floats)                                                                                       \
            _tile_dpbf16ps(sums, a, b);                                                                      \
        else                                                                                                 \
            _tile_dpbusd(sums, a, b);                                                                        \
    } while (0)
#define OPEN(tile, row, column)                                                                              \
    do {                                                                                                     \
        if (block->resumes)                                                                                  \
            _tile_loadd(tile, &block->sums[row][first + (column)], SUMS_STRIDE);                             \
        else                                                                                                 \
            _tile_zero(tile);                                                                                \
    } while (0)
#define CLOSE(tile, row, column) _tile_stored(tile, &block->sums[row][first + (column)], SUMS_STRIDE)

AB_INLINE void multiply_tiles(const ab_dot_block *block, int64_t panel, bool of_floats, bool is_tall,
                              bool is_wide) {
    const int64_t first = panel * AB_DOT_COLUMNS, a_stride = block->a_stride,
                  panel_stride = block->panel_stride;
    const uint8_t *a = block->a, *b = block->b + panel * panel_stride;
    const int64_t rounds = block->steps / SIDE,
                  all_rounds = ab_max(1, rounds * ab_ceil_div(block->panels, 2));
    const int64_t lines =
        ab_min(SIDE, ab_ceil_div(block->upcoming_bytes / AB_DOT_LINE, all_rounds)); // in each round
    uintptr_t upcoming = block->upcoming + panel / 2 * rounds * lines * AB_DOT_LINE;
    OPEN(0, 0, 0);
    OPEN(1, 0, SIDE);
    OPEN(2, SIDE, 0);
    OPEN(3, SIDE, SIDE);
    for (int64_t left = block->steps; left > 0; left -= SIDE, a += AB_DOT_LINE, b += TILE_BYTES) {
        _tile_loadd(4, a, a_stride);
        _tile_loadd(6, b, AB_DOT_LINE);
        ADD_PRODUCT(0, 4, 6);
        if (is_wide) {
            _tile_loadd(7, b + panel_stride, AB_DOT_LINE);
            ADD_PRODUCT(1, 4, 7);
        }
        if (is_tall) {
            _tile_loadd(5, a + SIDE * a_stride, a_stride);
            ADD_PRODUCT(2, 5, 6);
        }
        if (is_tall && is_wide)
            ADD_PRODUCT(3, 5, 7);
        for (int64_t line = 0; line < lines; line++, upcoming += AB_DOT_LINE)
            __builtin_prefetch((const void *)upcoming, 0, 2);
    }
    CLOSE(0, 0, 0);
    CLOSE(1, 0, SIDE);
    CLOSE(2, SIDE, 0);
    CLOSE(3, SIDE, SIDE);
}

static void open_tiles(void) {
    _tile_loadconfig(&whole_tiles);
}

// A thread that keeps its tiles has them saved at every switch, and its core cannot sleep deeply.
static void close_tiles(void) {
    _tile_release();
}

AB_INLINE void multiply(const ab_dot_block *block, bool of_floats) {
    for (int64_t panel = 0; panel < block->panels; panel += 2) {
        bool is_tall = block->rows > SIDE, is_wide = panel + 1 < block->panels;
        if (is_tall && is_wide)
            multiply_tiles(block, panel, of_floats, true, true);
        else
            multiply_tiles(block, panel, of_floats, is_tall, is_wide);
    }
}

static void multiply_integers(const ab_dot_block *block) {
    multiply(block, false);
}

static void multiply_floats(const ab_dot_block *block) {
    multiply(block, true);
}

const ab_dots ab_dots_amx_integer = {
    AB_DOT_UNSIGNED,   2 * SIDE,   SIDE,        SIDE,
    multiply_integers, open_tiles, close_tiles, .for_few_rows = &ab_dots_avx512_vnni};
const ab_dots ab_dots_amx_bfloat16 = {
    AB_DOT_BFLOAT16, 2 * SIDE,   SIDE,        SIDE,
    multiply_floats, open_tiles, close_tiles, .bfloat16 = &ab_bfloat16_avx512};
