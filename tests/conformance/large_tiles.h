// The least products that get each of CUDA's largest tiles on an H200: whole, split, and with odd columns.
// The last two get the largest tiles of the chips without TMA. tests/cuda/test_select.c checks that they
// still do.
#ifndef AB_TESTS_LARGE_TILES_H
#define AB_TESTS_LARGE_TILES_H

#include <stdbool.h>

static const struct large_tile {
    int m, k, n, tile_columns;
    bool split;
} large_tiles[] = {
    {73, 312, 2744, 64, false},   {73, 2936, 184, 64, true},    {73, 312, 2741, 64, false},
    {73, 312, 4664, 128, false},  {73, 4472, 376, 128, true},   {73, 312, 4661, 128, false},
    {8603, 568, 184, 192, false}, {1202, 4984, 184, 192, true}, {8603, 568, 181, 192, false},
    {1475, 56, 7544, 128, false}, {462, 120, 7544, 128, false},
};

#endif
