// Turns a case into a model and its inputs.
#ifndef ABREAST_CLI_CHECK_MODELS_H
#define ABREAST_CLI_CHECK_MODELS_H

#include "check/cases.h"
#include "check/result.h"
#include "common/request.h"

// The model's floating-point ports and weights are of `dtype`.
ab_status ab_cli_case_load(const cli_case *spec, ab_dtype dtype, ab_device *device,
                           const ab_model_options *options, ab_model **model);

// Starts a request whose inputs follow from `seed` alone. `ab_cli_request_deinit` is always needed.
bool ab_cli_case_request(ab_model *model, uint64_t seed, cli_request *request, cli_result *result);

#endif
