// What one check of the self-test found. The worker sends it to the supervisor as it lies in memory.
#ifndef ABREAST_CLI_CHECK_RESULT_H
#define ABREAST_CLI_CHECK_RESULT_H

#include <abreast/abreast.h>

typedef enum cli_outcome {
    CLI_PASSED,
    CLI_FELL_BACK, // the result is right, but the CPU computed it
    CLI_WRONG,
    CLI_FAILED, // a call returned an error
    CLI_CRASHED,
    CLI_HUNG,
    CLI_OUTCOME_COUNT
} cli_outcome;

// All zero is a check that passed. A pipe never splits a write of up to 512 bytes.
typedef struct cli_result {
    cli_outcome outcome;
    bool has_error;
    double error;
    char note[488];
} cli_result;
_Static_assert(sizeof(cli_result) <= 512, "a result is written in one piece");

// Sets the outcome and the note.
void ab_cli_conclude(cli_result *result, cli_outcome outcome, const char *format, ...)
    __attribute__((format(printf, 3, 4)));

// Returns whether `status` is AB_OK. If not, the check has failed, with the library's message.
static inline bool ab_cli_expect_ok(cli_result *result, ab_status status) {
    if (status != AB_OK)
        ab_cli_conclude(result, CLI_FAILED, "%s", ab_error_message());
    return status == AB_OK;
}

#endif
