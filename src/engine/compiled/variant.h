// Compiles a file as generally as it can be, or as a variant for the examples of a request.
#ifndef AB_ENGINE_COMPILED_VARIANT_H
#define AB_ENGINE_COMPILED_VARIANT_H

#include "engine/compiled/compiled.h"

// Like `ab_compile_once`, but it follows the options' `carry`, `examples` and `may_need_examples`.
ab_status ab_compile(const ab_model_source *source, const ab_model_options *options,
                     const ab_backend *backend, const char *device_name, ab_compiled **result);

// Checks that the model takes inputs of these shapes. Examples that name no input are ignored.
ab_status ab_check_examples(const ab_compiled *compiled, const ab_example *examples, size_t count);

#endif
