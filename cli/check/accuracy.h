// Compares a case's results on a device with those of the reference.
#ifndef ABREAST_CLI_CHECK_ACCURACY_H
#define ABREAST_CLI_CHECK_ACCURACY_H

#include "check/cases.h"
#include "check/result.h"

// The largest error that passes. An error is the largest difference in an output, as a share of the
// reference's largest magnitude there, so a single wrong element shows. Integers must be equal.
static inline double ab_cli_tolerance(ab_dtype dtype) {
    return dtype == AB_FLOAT16 ? 5e-3 : 1e-4;
}

// The reference gets the same inputs and weights of `dtype`, but computes in float32.
void ab_cli_check_accuracy(const cli_case *spec, ab_dtype dtype, ab_device *device, ab_device *reference,
                           cli_result *result);

#endif
