// Runs model.onnx from four threads, and prints the first element of the sum of their results.
#include <abreast/abreast.h>

#include <cstdio>
#include <thread>

static void run(ab_model *model, float value, float *result) {
    float row[] = {value, 0, 0, 0};
    const int64_t shape[] = {1, 4};
    ab_input input = {"x", nullptr};
    ab_tensor *y = nullptr;
    if (!ab_tensor_wrap(AB_FLOAT32, 2, shape, row, &input.tensor) && !ab_model_run(model, &input, 1, &y, 1))
        *result = *static_cast<float *>(ab_tensor_data(y));
    ab_tensor_release(y);
    ab_tensor_release(input.tensor);
}

int main() {
    ab_model_options options = AB_MODEL_OPTIONS_INIT;
    ab_model *model;
    if (ab_model_load(nullptr, "model.onnx", &options, &model)) {
        std::fprintf(stderr, "%s\n", ab_error_message());
        return 1;
    }
    std::thread threads[4];
    float results[4] = {}, sum = 0;
    for (int i = 0; i < 4; i++)
        threads[i] = std::thread(run, model, i + 1.0f, &results[i]);
    for (int i = 0; i < 4; i++) {
        threads[i].join();
        sum += results[i];
    }
    std::printf("%g\n", sum);
    ab_model_release(model);
}
