// Bounce buffers move the host's copies for a GPU from the lane to the callers. A lane would copy its batch's
// tensors to and from pinned memory one after another, whereas callers that have to wait anyway can copy side
// by side. If a bounce buffer cannot be made, the lane still does the copy.
#ifndef AB_ENGINE_REQUEST_BOUNCE_H
#define AB_ENGINE_REQUEST_BOUNCE_H

#include "engine/request/request.h"

// Gives the larger inputs bounce buffers, and fills those.
void ab_bounce_inputs(ab_request *request, int waiting_callers);
// Gives the larger outputs bounce buffers. Returns whether there are any, in which case someone must call
// `ab_fetch_outputs` after a success.
bool ab_bounce_outputs(ab_request *request);
// This needs only the request, since the model may have gone.
void ab_fetch_outputs(ab_request *request);
// Before a launch, this leaves the request as if it had never been bounced.
void ab_release_bounces(ab_request *request);

#endif
