// Flips the lowest bit of the last element of one concurrent result.
#include "sabotage.h"

ab_status ab_sabotaged_run(ab_model *model, const ab_input *inputs, size_t input_count, ab_tensor **outputs,
                           size_t output_count) {
    ab_status status = ab_real_run(model, inputs, input_count, outputs, output_count);
    if (is_the_victim() && status == AB_OK) {
        ab_tensor *last = outputs[output_count - 1];
        unsigned char *bytes = ab_tensor_data(last);
        bytes[ab_tensor_bytes(last) - ab_dtype_size(ab_tensor_dtype(last))] ^= 1;
    }
    return status;
}
