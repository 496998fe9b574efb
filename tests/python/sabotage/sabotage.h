// The linker sends the command's calls of ab_model_run to `ab_sabotaged_run`.
#ifndef ABREAST_TESTS_SABOTAGE_H
#define ABREAST_TESTS_SABOTAGE_H

#include <abreast/abreast.h>
#include <stdatomic.h>

typedef ab_status run_function(ab_model *model, const ab_input *inputs, size_t input_count,
                               ab_tensor **outputs, size_t output_count);
run_function ab_sabotaged_run __asm__("__wrap_ab_model_run");
run_function ab_real_run __asm__("__real_ab_model_run");

// True for just one call: the 7th from the second thread to call at all. The first thread is the main one.
static inline bool is_the_victim(void) {
    static atomic_int threads; // relaxed: it only hands out numbers
    static _Thread_local int thread, calls;
    if (calls++ == 0)
        thread = atomic_fetch_add_explicit(&threads, 1, memory_order_relaxed);
    return thread == 1 && calls == 7;
}

#endif
