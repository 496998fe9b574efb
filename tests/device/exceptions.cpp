// The headers as C++, and the rule for exceptions in a "stream" or "future" callback or a batch "function":
// one that is caught inside is harmless, and one that leaves calls std::terminate without unwinding the
// library.
#include <abreast/abreast.h>

#include <atomic>
#include <chrono>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <stdexcept>
#include <thread>

extern "C" {
#include "engine/models.h"
}

namespace {

enum { CAUGHT = 3 };

std::atomic<int> calls{0};
std::atomic<bool> unwound{false};

struct witness {
    ~witness() {
        unwound = true;
    }
};

// Catches its own exception the first few times.
void misbehave() {
    if (++calls > CAUGHT) {
        witness local;
        throw std::runtime_error("escapes");
    }
    try {
        throw std::runtime_error("is caught");
    } catch (const std::runtime_error &) {
    }
}

void check(ab_status status) {
    if (status != AB_OK) {
        std::fprintf(stderr, "failed: %s\n", ab_error_message());
        std::_Exit(EXIT_FAILURE);
    }
}

void call_back_from_stream(ab_device *device) {
    ab_stream stream;
    check(ab_stream_default(device, &stream));
    check(ab_stream_add_callback(
        stream, [](ab_status, void *) { misbehave(); }, nullptr));
    check(ab_stream_synchronize(stream, AB_FOREVER));
}

void call_back_from_future(ab_model *model) {
    ab_submit_options options = AB_SUBMIT_OPTIONS_INIT;
    options.callback = [](ab_future *, void *) { misbehave(); };
    ab_future *future;
    check(submit_x(model, make_input(model, 1, 0, 0), &options, &future));
    check(ab_future_status(future));
}

void call_batch_function() {
    static const ab_port port = {"x", AB_FLOAT32, 1, {-1}, {"batch"}, 0};
    ab_function function = AB_FUNCTION_INIT;
    function.run = [](void *, ab_tensor *const *, ab_tensor *const *, char *, size_t) {
        return misbehave(), true;
    };
    function.inputs = function.outputs = &port;
    function.input_count = function.output_count = 1;
    ab_model *model;
    ab_tensor *y = nullptr;
    check(ab_model_from_function(&function, nullptr, &model));
    try {
        check(run_x(model, make_input(model, 1, 0, 0), &y));
    } catch (const std::runtime_error &) {
        std::_Exit(EXIT_FAILURE); // it came through the library
    }
}

} // namespace

int main(int argc, char **argv) {
    std::set_terminate([] { std::_Exit(calls == CAUGHT + 1 && !unwound ? EXIT_SUCCESS : EXIT_FAILURE); });
    ab_device_options device_options = AB_DEVICE_OPTIONS_INIT;
    ab_model_options model_options = AB_MODEL_OPTIONS_INIT;
    ab_device *device;
    check(ab_device_open("cpu", &device_options, &device));
    ab_model *model = load_model(device, GELU, &model_options);
    for (int i = 0; i <= CAUGHT; i++) {
        if (argc > 1 && std::strcmp(argv[1], "future") == 0)
            call_back_from_future(model);
        else if (argc > 1 && std::strcmp(argv[1], "function") == 0)
            call_batch_function();
        else
            call_back_from_stream(device);
    }
    std::this_thread::sleep_for(std::chrono::seconds(60));
    std::fprintf(stderr, "the exception did not end the process\n");
    return EXIT_FAILURE;
}
