// The command line's flags, and the model that they describe.
#ifndef ABREAST_CLI_OPTIONS_H
#define ABREAST_CLI_OPTIONS_H

#include <abreast/abreast.h>

typedef enum cli_command {
    CLI_RUN = 1 << 0,
    CLI_BENCH = 1 << 1,
    CLI_STRESS = 1 << 2,
    CLI_INSPECT = 1 << 3,
    CLI_DOCTOR = 1 << 4,
    CLI_SERVE = 1 << 5,
    CLI_COMPARE = 1 << 6,
    CLI_GENERATING_COMMANDS = CLI_BENCH | CLI_STRESS | CLI_COMPARE,
    CLI_LOADING_COMMANDS = CLI_RUN | CLI_GENERATING_COMMANDS | CLI_INSPECT | CLI_SERVE,
} cli_command;

enum { CLI_MAX_THREADS = 4096, CLI_MAX_CLIENT_COUNTS = 64 };

// One --input NAME=FILE or --shape NAME=SIZES. A name may itself hold '=', so only the model can split it.
typedef struct cli_assignment {
    const char *text;
    bool is_shape;
} cli_assignment;

// Where and how a model is loaded.
typedef struct cli_load_options {
    const char *model_name; // of the one model that `--for` gave them to, or NULL
    const char *device;
    ab_device_options device_options;
    ab_model_options model_options;
    ab_pad *pad; // these two are what `model_options` refers to; they own their names
    ab_carry *carry;
} cli_load_options;

typedef struct cli_serve_options {
    const char **operands; // each a path, or NAME=PATH
    size_t operand_count;
    cli_load_options *overrides; // one for each `--for`
    size_t override_count;
    const char *host, *token_file;
    int port, max_connections, max_requests, max_sequences;
    int idle_seconds, sequence_seconds, drain_seconds;
    size_t max_body, max_held; // `max_held` is 0 where it was not given
    bool allow_loading, log_requests;
} cli_serve_options;

typedef struct cli_options {
    bool help;
    const char *model_path;
    const char *trace_path;
    cli_load_options load;
    cli_assignment *assignments;
    size_t assignment_count;
    size_t argument_count; // which bounds every list here

    const char *output_dir; // run

    int64_t clients[CLI_MAX_CLIENT_COUNTS]; // bench
    int client_counts;
    double seconds;
    bool json, pinned, profile;

    int threads, iterations; // stress

    const char *checked_device; // doctor
    int check_seconds;
    int first_check; // counts from 1; 0 unless this process is the self-test's worker

    cli_serve_options serve;
} cli_options;

// `arguments` follow the command's name and end with NULL. `options` needs `deinit` even after a failure.
bool ab_cli_options_init(cli_options *options, cli_command command, char *const *arguments);
void ab_cli_options_deinit(cli_options *options);

// Opens the device, and says which it is.
bool ab_cli_open_device(const cli_load_options *options, ab_device **device);

// The same, and loads the model there.
bool ab_cli_load(const cli_options *options, ab_model **model);

void ab_cli_print_flags(cli_command command);

// Reads up to `capacity` whole numbers with `separator` between them. Returns their count, or -1 in silence.
int ab_cli_parse_numbers(const char *text, char separator, int64_t *numbers, int capacity);

#endif
