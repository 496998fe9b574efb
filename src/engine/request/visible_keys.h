// Reduces a token's row of an attention mask to the keys that it sees. Causal, padding and windowed masks all
// leave one run of keys with nothing added, so for those no mask reaches the device.
#ifndef AB_ENGINE_REQUEST_VISIBLE_KEYS_H
#define AB_ENGINE_REQUEST_VISIBLE_KEYS_H

#include <stdbool.h>
#include <stdint.h>

// What a mask adds to one token's scores, for each of its heads.
typedef struct ab_mask_rows {
    const float *first;
    int64_t heads, head_stride, keys;
} ab_mask_rows;

typedef struct ab_visible_keys {
    int32_t first, end;
    bool has_addends; // some between those are not 0
} ab_visible_keys;

// It leaves out the keys at both ends that the mask puts far below the row's best. In a row that is masked
// throughout there are none.
ab_visible_keys ab_find_visible_keys(const ab_mask_rows *rows);

#endif
