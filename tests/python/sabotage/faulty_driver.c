// Imitates the faults of a driver, as the environment variable FAULT names them. Those in a run are set off
// by a model with a softmax, unless it runs on the portable kernels, which are the self-test's reference.
#include "sabotage.h"

#include <math.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

static bool fault_is(const char *name) {
    const char *fault = getenv("FAULT"); // NOLINT(concurrency-mt-unsafe): nothing sets a variable by now
    return fault && strcmp(fault, name) == 0;
}

static void crash(void) {
    signal(SIGSEGV, SIG_DFL); // a sanitizer would catch it
    raise(SIGSEGV);
}

const char *ab_sabotaged_description(const ab_device *device) __asm__("__wrap_ab_device_description");
const char *ab_real_description(const ab_device *device) __asm__("__real_ab_device_description");

// Passes a software driver off as a GPU.
const char *ab_sabotaged_description(const ab_device *device) {
    return fault_is("false_name") ? "Radeon" : ab_real_description(device);
}

static void spoil_last_element(ab_tensor *tensor, float addend) {
    float *values = ab_tensor_data(tensor);
    if (ab_tensor_dtype(tensor) == AB_FLOAT32)
        values[ab_tensor_bytes(tensor) / sizeof *values - 1] += addend;
}

ab_status ab_sabotaged_run(ab_model *model, const ab_input *inputs, size_t input_count, ab_tensor **outputs,
                           size_t output_count) {
    const char *report = ab_model_report(model);
    if (!strstr(report, "1 softmax") || strstr(report, "portable"))
        return ab_real_run(model, inputs, input_count, outputs, output_count);
    if (fault_is("crash"))
        crash();
    if (fault_is("crash_at_exit"))
        atexit(crash);
    if (fault_is("exit"))
        _exit(0);
    while (fault_is("hang"))
        pause();
    ab_status status = ab_real_run(model, inputs, fault_is("error") ? 0 : input_count, outputs, output_count);
    if (status == AB_OK)
        spoil_last_element(outputs[0], fault_is("nan") ? NAN : fault_is("wrong") ? 0.01F : 0);
    return status;
}
