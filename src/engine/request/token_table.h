// Writes a request's part of the page table (primitives/page_table.h).
#ifndef AB_ENGINE_REQUEST_TOKEN_TABLE_H
#define AB_ENGINE_REQUEST_TOKEN_TABLE_H

#include "engine/request/token_request.h"

// Sets `tokens`, `data` and `is_causal`. Each group of the holdings lies in pages, or else in tensors that
// the device can reach, and has room for the new rows. `results` are the prologue's.
ab_status ab_write_token_table(ab_token_request *request, const ab_holdings *holdings,
                               ab_tensor *const *results);

#endif
