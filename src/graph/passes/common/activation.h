// Recognising the formulas that an epilogue's activations stand for.
#ifndef AB_GRAPH_PASSES_COMMON_ACTIVATION_H
#define AB_GRAPH_PASSES_COMMON_ACTIVATION_H

#include "graph/passes/common/rewrite.h"

typedef struct ab_activation_match {
    ab_value *x; // of the result's type and shape; NULL if nothing matched
    ab_epilogue_params params;
    bool rounds_alike; // the activation has the formula's own roundings
} ab_activation_match;

// Matches a value that is an activation of some x, where nothing else reads x or the formula's inner values.
// A half-precision formula may be computed in float32, between casts.
ab_activation_match ab_match_activation(const ab_rewriter *rewriter, ab_value *value);

// Gives the one activation that equals `first` followed by `second`. It returns false if there is none.
bool ab_compose_activations(ab_epilogue_params first, ab_epilogue_params second, ab_epilogue_params *both);

#endif
