// Holds a step's output against the reference.
#ifndef AB_CONFORMANCE_JUDGE_H
#define AB_CONFORMANCE_JUDGE_H

#include "image.h"

typedef struct verdict {
    bool accepted;
    int64_t compared; // elements that the reference had a value for
    char complaint[320];
} verdict;

// The inputs, not packed, are read from `before`; the output and the fault flags from `after`. Of an output
// that is slow to compute, rows from all over it are compared, and the others need only have been written.
verdict judge(const ab_step *step, bool tf32, const image *before, const image *after);

#endif
