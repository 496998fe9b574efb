// A server whose timing and health a test controls. The model gated.onnx computes y = 2x, but each batch
// first prints a line, and waits for a byte or the end of standard input. An 'x' there ruins the device.
// A large file named shrinking.onnx is truncated just after it has been mapped, and a reload of
// slow.onnx waits as a batch does.
#include <errno.h>
#include <stdatomic.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#include <abreast/abreast.h>

#include "base/status.h"
#include "os/system.h"

typedef ab_status load_function(ab_device *device, const char *path, const ab_model_options *options,
                                ab_model **model);
load_function ab_rigged_load __asm__("__wrap_ab_model_load");
load_function ab_real_load __asm__("__real_ab_model_load");
ab_status ab_rigged_health(ab_device *device) __asm__("__wrap_ab_device_health");
ab_status ab_real_health(ab_device *device) __asm__("__real_ab_device_health");

int ab_rigged_map(const char *path, ab_mapping *mapping) __asm__("__wrap_ab_mapping_open");
int ab_real_map(const char *path, ab_mapping *mapping) __asm__("__real_ab_mapping_open");

// Returns the byte from standard input, or 0 at its end.
static char await_order(float news) {
    printf("%g\n", news);
    fflush(stdout);
    char order;
    return read(STDIN_FILENO, &order, 1) == 1 ? order : '\0';
}

int ab_rigged_map(const char *path, ab_mapping *mapping) {
    static int slow_loads; // only one thread loads at a time
    if (strstr(path, "/slow.onnx") && slow_loads++ > 0)
        await_order(0);
    int error = ab_real_map(path, mapping);
    bool shrinks = !error && strstr(path, "/shrinking.onnx") && mapping->size > 1 << 20;
    return shrinks && truncate(path, (off_t)mapping->size / 2) != 0 ? errno : error;
}

static atomic_bool is_ruined; // relaxed: it guards no data

ab_status ab_rigged_health(ab_device *device) {
    if (atomic_load_explicit(&is_ruined, memory_order_relaxed))
        return AB_FAIL(AB_DEVICE_ERROR, "the device fell off the bus");
    return ab_real_health(device);
}

static bool double_when_let(void *context, ab_tensor *const *inputs, ab_tensor *const *outputs, char *message,
                            size_t message_size) {
    (void)context;
    const float *x = ab_tensor_data(inputs[0]);
    float *y = ab_tensor_data(outputs[0]);
    if (await_order(x[0]) == 'x') {
        atomic_store_explicit(&is_ruined, true, memory_order_relaxed);
        snprintf(message, message_size, "the batch was lost");
        return false;
    }
    for (size_t i = 0; i < ab_tensor_bytes(inputs[0]) / sizeof *x; i++)
        y[i] = 2 * x[i];
    return true;
}

ab_status ab_rigged_load(ab_device *device, const char *path, const ab_model_options *options,
                         ab_model **model) {
    if (strcmp(path, "gated.onnx") != 0)
        return ab_real_load(device, path, options, model);
    fprintf(stderr, "request_memory_limit: %zu\n", options->request_memory_limit);
    ab_port x = {"x", AB_FLOAT32, 2, {-1, 4}, {"batch"}, 0}, y = x;
    y.name = "y";
    ab_function function = {sizeof function, double_when_let, NULL, NULL, &x, &y, 1, 1, 0};
    return ab_model_from_function(&function, options, model);
}
