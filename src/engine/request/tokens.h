// Turns a decoder's request into one for its token graph (graph/ir/decoder.h). To the scheduler that is a
// request like any other, whose rows are tokens. So steps and prompts merge by rows, and a long prompt runs
// in slices.
#ifndef AB_ENGINE_REQUEST_TOKENS_H
#define AB_ENGINE_REQUEST_TOKENS_H

#include "engine/request/request.h"
#include "engine/request/token_request.h"

// Sets `request->tokens` and changes the request's instance, if it can run as tokens, and otherwise leaves it
// as it is. It has been checked and has its outputs. `holdings` are those of its update, or NULL if it has no
// state; they gain the pages for its tokens.
ab_status ab_request_as_tokens(ab_request *request, ab_holdings *holdings);
void ab_tokens_destroy(ab_token_request *tokens); // accepts NULL

// Call this after each launch. Once all the rows are done, it completes a present that the device could not
// reach.
ab_status ab_tokens_deliver(const ab_request *request, int64_t rows_done);

#endif
