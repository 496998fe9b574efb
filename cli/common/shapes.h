// Chooses sizes for the inputs' dynamic axes, from nothing but their names.
#ifndef ABREAST_CLI_SHAPES_H
#define ABREAST_CLI_SHAPES_H

#include "common/request.h"

// A decoder's file seldom states which lengths of its cache and its new tokens it takes, so there are several
// guesses, to be tried in this order. They differ only for a model that has an axis for its past.
typedef enum cli_guess {
    CLI_USUAL_LENGTHS,
    CLI_NO_TOTALS, // a mask may cover something else, such as an encoder's states
    CLI_ONE_NEW_TOKEN,
    CLI_NO_PAST,
    CLI_GUESS_COUNT
} cli_guess;

// Whether the name has the word in it, in any case. The name may be NULL.
bool ab_cli_mentions(const char *name, const char *word);

bool ab_cli_has_past(const ab_model *model);

// Returns a copy of each input's port, for `free`, with a shape that suits the tensors that the request has.
ab_port *ab_cli_choose_shapes(const cli_request *request, cli_guess guess);

// Creates the inputs that the request lacks, in those shapes.
bool ab_cli_create_missing_inputs(cli_request *request, cli_guess guess);

#endif
