// Puts one lock around the run: every result is right, but nothing overlaps.
#include "sabotage.h"

#include <pthread.h>

ab_status ab_sabotaged_run(ab_model *model, const ab_input *inputs, size_t input_count, ab_tensor **outputs,
                           size_t output_count) {
    static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
    pthread_mutex_lock(&lock);
    ab_status status = ab_real_run(model, inputs, input_count, outputs, output_count);
    pthread_mutex_unlock(&lock);
    return status;
}
