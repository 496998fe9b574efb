// The self-test's checks, by number. The supervisor and the worker both go through them in order.
#ifndef ABREAST_CLI_CHECK_CHECKS_H
#define ABREAST_CLI_CHECK_CHECKS_H

#include "check/cases.h"
#include "check/threads.h"

typedef struct cli_check {
    const char *name;
    enum { CLI_ACCURACY, CLI_THREADS, CLI_REOPENING, CLI_EXIT } kind; // only the last check is CLI_EXIT
    ab_dtype dtype;                                                   // these two are for CLI_ACCURACY
    const cli_case *spec;
    cli_traffic traffic; // for CLI_THREADS
} cli_check;

// Numbers go from 1 to the count.
int ab_cli_check_count(void);
cli_check ab_cli_check_numbered(int number);

#endif
