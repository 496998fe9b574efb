// A blocking caller that will have to wait anyway gives its large tensors twins in pinned memory, and makes
// the copies itself. Callers then copy side by side, where a lane would copy their rows one after another. If
// a twin cannot be made, the lane still does.
#ifndef AB_ENGINE_TWINS_H
#define AB_ENGINE_TWINS_H

#include "engine/request.h"

void ab_twin_inputs(ab_request *request);

// The outputs whose places in a request their twins have taken.
typedef struct ab_twinned {
    size_t count;
    size_t ports[AB_FEW_PORTS];
    ab_tensor *outputs[AB_FEW_PORTS];
} ab_twinned;

// Only for a caller that is sure to be there when the request has completed, to give it its outputs back.
void ab_twin_outputs(ab_request *request, ab_twinned *twinned);
void ab_untwin_outputs(ab_request *request, const ab_twinned *twinned, bool succeeded);

#endif
