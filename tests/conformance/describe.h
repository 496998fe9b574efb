// A step in one line, such as "matmul float16 [3,5] <- 0:[3,7]/[1,3] 1:[7,5]+2 scale 1 gelu". After an
// input's position come its dims, its strides unless it is dense, and the bytes by which it is out of
// alignment.
#ifndef AB_CONFORMANCE_DESCRIBE_H
#define AB_CONFORMANCE_DESCRIBE_H

#include "base/text.h"
#include "device/backend.h"

void describe(const ab_step *step, ab_program_options options, ab_text *line);

#endif
