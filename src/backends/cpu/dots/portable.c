// Any processor: plain loops over bytes, which the compiler vectorises as far as it can.
#include <string.h>

#include "backends/cpu/dots/dots.h"

// The four products of each lane are summed apart, so that the inner loop does the same to every byte.
static void multiply_row(const uint8_t *a, const int8_t *b, int64_t steps, uint32_t *sums) {
    uint32_t parts[AB_DOT_LINE] = {0};
    for (; steps > 0; steps--, a += AB_STEP_BYTES, b += AB_DOT_LINE) {
        uint8_t repeated[AB_DOT_LINE];
        for (int i = 0; i < AB_DOT_LINE; i += AB_STEP_BYTES)
            memcpy(repeated + i, a, AB_STEP_BYTES);
        for (int i = 0; i < AB_DOT_LINE; i++)
            parts[i] += (uint32_t)(int16_t)(repeated[i] * b[i]);
    }
    for (int i = 0; i < AB_DOT_LINE; i++)
        sums[i / AB_STEP_BYTES] += parts[i];
}

static void multiply(const ab_dot_block *block) {
    if (!block->resumes)
        memset(block->sums, 0, (size_t)block->rows * sizeof *block->sums);
    for (int64_t panel = 0; panel < block->panels; panel++)
        for (int64_t row = 0; row < block->rows; row++)
            multiply_row(block->a + row * block->a_stride,
                         (const int8_t *)block->b + panel * block->panel_stride, block->steps,
                         &block->sums[row][panel * AB_DOT_COLUMNS]);
}

const ab_dots ab_dots_portable = {AB_DOT_UNSIGNED, AB_MOST_DOT_ROWS, 1, 1, .multiply = multiply};
