#include "check/result.h"

#include <stdarg.h>
#include <stdio.h>

void ab_cli_conclude(cli_result *result, cli_outcome outcome, const char *format, ...) {
    result->outcome = outcome;
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(result->note, sizeof result->note, format, arguments);
    va_end(arguments);
}
