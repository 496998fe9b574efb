// Finds the state that a model carries: the outputs that become inputs of its next step.
#ifndef AB_ENGINE_COMPILED_CARRY_H
#define AB_ENGINE_COMPILED_CARRY_H

#include "engine/compiled/compiled.h"

// Sets `carried` and `is_carried`, from the pairs that the user names and from the usual names.
ab_status ab_find_carried(ab_compiled *compiled, const ab_carry *named, size_t count);
// Sets them for a selection. One that leaves out an output which its whole carries has no state.
ab_status ab_select_carried(const ab_compiled *whole, ab_compiled *selection);

#endif
