// The text that `abreast inspect` prints.
#ifndef AB_ENGINE_INSTANCE_REPORT_H
#define AB_ENGINE_INSTANCE_REPORT_H

#include "engine/instance/instance.h"

// `device` is the model's, which may be a group, and `instance` is any of the model's. The graph must still
// have its constants. The caller frees `*report`, even after a failure.
ab_status ab_write_report(const ab_device *device, const ab_instance *instance, char **report);

#endif
