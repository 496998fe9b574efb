// Profiles: where a request's time goes, by fused step. The rules shared by all declarations are in
// abreast.h.
#ifndef ABREAST_PROFILE_H
#define ABREAST_PROFILE_H

#include <abreast/model.h>

typedef struct ab_profile ab_profile;

// The strings are for people: valid UTF-8 with no control characters, whose wording may change.
typedef struct ab_step_time {
    size_t size;         // of the library's version of this struct
    const char *node;    // one of the file's nodes that were fused into the step
    const char *kind;    // such as "matmul"
    const char *shapes;  // such as "128x768, 768x3072, 3072 -> float32 128x3072"
    int64_t runs;        // in the request: steps with equal node, kind and shapes count as one
    int64_t nanoseconds; // of all those runs, by the device's clock
    int64_t not_finite;  // elements of their results that are infinite or NaN; a copy counts none
} ab_step_time;

// Runs a request, and then its steps one at a time, `rounds` times over; each step keeps its least time.
// `inputs` are as for `ab_model_run`. It holds one of the device's lanes meanwhile, and counts in no
// statistics. Any thread; the caller owns `*profile`, which needs nothing of the model.
AB_API ab_status ab_model_profile(ab_model *model, const ab_input *inputs, size_t input_count, int rounds,
                                  ab_profile **profile);

// The steps, in the order in which they first ran; NULL past the last. Any thread; the profile owns them.
AB_API const ab_step_time *ab_profile_step(const ab_profile *profile, size_t index);

// A profile has just the one reference.
AB_API void ab_profile_release(ab_profile *profile);

#endif
