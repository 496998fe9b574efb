// The commands, a file each. Each returns whether it succeeded, having said why not.
#ifndef ABREAST_CLI_COMMANDS_H
#define ABREAST_CLI_COMMANDS_H

#include "common/options.h"

bool ab_cli_run(const cli_options *options, ab_model *model);
bool ab_cli_bench(const cli_options *options, ab_model *model);
bool ab_cli_stress(const cli_options *options, ab_model *model);
bool ab_cli_compare(const cli_options *options, ab_model *model);
bool ab_cli_doctor(const cli_options *options);

// Becomes the server, and so returns only after a failure. `arguments` follow the command's name.
bool ab_cli_serve(char *const *arguments);

// Returns why the server cannot start, with the remedy, or NULL if it can. It prints nothing.
const char *ab_cli_server_fault(void);

#endif
