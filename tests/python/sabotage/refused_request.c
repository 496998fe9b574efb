// Makes one concurrent request fail, by withholding its inputs.
#include "sabotage.h"

ab_status ab_sabotaged_run(ab_model *model, const ab_input *inputs, size_t input_count, ab_tensor **outputs,
                           size_t output_count) {
    return ab_real_run(model, inputs, is_the_victim() ? 0 : input_count, outputs, output_count);
}
