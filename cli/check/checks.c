#include "check/checks.h"

static const ab_dtype dtypes[] = {AB_FLOAT32, AB_FLOAT16};

// These follow the cases, of which each is checked in each type.
static const cli_check later[] = {
    {"threads, unmerged", CLI_THREADS, .traffic = {1, 50, false}},
    {"threads, merged", CLI_THREADS, .traffic = {1, 50, true}},
    {"threads that exit", CLI_THREADS, .traffic = {16, 1, true}},
    {"closing and reopening", .kind = CLI_REOPENING},
    {"exit while threads run", .kind = CLI_EXIT},
};

enum { DTYPES = sizeof dtypes / sizeof *dtypes, LATER = sizeof later / sizeof *later };

int ab_cli_check_count(void) {
    return (int)ab_cli_case_count * DTYPES + LATER;
}

cli_check ab_cli_check_numbered(int number) {
    int index = number - 1, accuracy_checks = ab_cli_check_count() - LATER;
    if (index >= accuracy_checks)
        return later[index - accuracy_checks];
    const cli_case *spec = &ab_cli_cases[index / DTYPES];
    return (cli_check){
        .kind = CLI_ACCURACY, .name = spec->name, .dtype = dtypes[index % DTYPES], .spec = spec};
}
