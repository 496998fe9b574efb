#include <abreast/abreast.h>
#include <stdio.h>

int main(void) {
    float row[] = {1, 2, 3, 4};
    ab_model *model = NULL;
    ab_tensor *x = NULL, *y = NULL;
    bool failed = ab_model_load(NULL, "model.onnx", NULL, &model) ||
                  ab_tensor_wrap(AB_FLOAT32, 2, (int64_t[]){1, 4}, row, &x) ||
                  ab_model_run(model, &(ab_input){"x", x}, 1, &y, 1); // from any thread
    if (failed)
        fprintf(stderr, "%s\n", ab_error_message());
    else
        printf("%g\n", *(float *)ab_tensor_data(y));
    ab_tensor_release(y);
    ab_tensor_release(x);
    ab_model_release(model);
    return failed;
}
