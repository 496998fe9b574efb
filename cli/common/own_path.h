// Where the running program's file is.
#ifndef ABREAST_CLI_OWN_PATH_H
#define ABREAST_CLI_OWN_PATH_H

#include <stdbool.h>
#include <stddef.h>

// On Linux the path is absolute. A failure prints nothing.
bool ab_cli_own_path(char *path, size_t size);

#endif
