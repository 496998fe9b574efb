// Runs a decoder's prologue (graph/ir/decoder.h) for one request, on the thread that submits it.
#ifndef AB_ENGINE_REQUEST_PROLOGUE_H
#define AB_ENGINE_REQUEST_PROLOGUE_H

#include "engine/request/request.h"

// Fills `results`, which has an entry for each of the prologue's outputs, with tensors that the caller
// releases, even after a failure. `*is_usable` is false if the request must run as the graph itself. That is
// so if it has a bad index too, which the graph will then name.
ab_status ab_run_prologue(const ab_request *request, ab_tensor **results, bool *is_usable);

#endif
