#include "common/options.h"

#include <errno.h>
#include <limits.h>
#include <stdlib.h>
#include <string.h>

#include "common/console.h"

typedef enum flag_id {
    INPUT,
    SHAPE,
    OUTPUT_DIR,
    CLIENTS,
    SECONDS,
    PINNED,
    JSON,
    PROFILE,
    THREADS,
    ITERATIONS,
    BATCHING,
    CHECK,
    CHECK_TIMEOUT,
    CHECK_WORKER,
    HOST,
    PORT,
    TOKEN_FILE,
    MAX_BODY,
    MAX_HELD,
    MAX_CONNECTIONS,
    MAX_REQUESTS,
    IDLE_TIMEOUT,
    MAX_SEQUENCES,
    SEQUENCE_TIMEOUT,
    DRAIN_TIMEOUT,
    ALLOW_LOADING,
    LOG_REQUESTS,
    FOR,
    DEVICE,
    DTYPE,
    NO_BATCHING,
    MAX_BATCH,
    PAD,
    CARRY,
    REPRODUCIBLE,
    TF32,
    MEMORY_LIMIT,
    MAX_REQUEST_MEMORY,
    CORES,
    TRACE,
    HELP,
    FLAG_COUNT
} flag_id;

static const struct flag {
    const char *name, *value; // `value` is NULL for a switch
    unsigned commands;
    const char *help; // NULL for a flag that the command passes to itself
} flags[FLAG_COUNT] = {
    [INPUT] = {"--input", "NAME=FILE.npy", CLI_RUN | CLI_GENERATING_COMMANDS, "an input; repeat for each"},
    [SHAPE] = {"--shape", "NAME=1x128", CLI_GENERATING_COMMANDS, "the shape of an input to make up"},
    [OUTPUT_DIR] = {"--output-dir", "DIR", CLI_RUN, "write each output to DIR/<name>.npy"},
    [CLIENTS] = {"--clients", "1,8,32", CLI_BENCH, "the numbers of client threads (default 1,8,32)"},
    [SECONDS] = {"--seconds", "S", CLI_BENCH | CLI_COMPARE, "time for each measurement (default 2)"},
    [PINNED] = {"--pinned", NULL, CLI_BENCH, "keep inputs and outputs in pinned memory"},
    [JSON] = {"--json", NULL, CLI_BENCH, "print a line of JSON for each result"},
    [PROFILE] = {"--profile", NULL, CLI_BENCH, "list one request's time by fused step"},
    [THREADS] = {"--threads", "N", CLI_STRESS, "client threads (default 31)"},
    [ITERATIONS] = {"--iterations", "N", CLI_STRESS, "requests from each thread (default 500)"},
    [BATCHING] = {"--batching", NULL, CLI_STRESS, "merge concurrent requests; implies --reproducible"},
    [CHECK] = {"--check", "DEVICE", CLI_DOCTOR, "run a self-test on cpu, cuda[:N] or vulkan[:N]"},
    [CHECK_TIMEOUT] = {"--timeout", "S", CLI_DOCTOR, "seconds until a check counts as hung (default 60)"},
    [CHECK_WORKER] = {"--worker", "N", CLI_DOCTOR, NULL},
    [HOST] = {"--host", "ADDRESS", CLI_SERVE, "where to listen (default 127.0.0.1)"},
    [PORT] = {"--port", "N", CLI_SERVE, "the port (default 8000); 0 picks a free one"},
    [TOKEN_FILE] = {"--token-file", "FILE", CLI_SERVE, "require this bearer token, as ABREAST_TOKEN does"},
    [MAX_BODY] = {"--max-body", "SIZE", CLI_SERVE, "the largest request (default 64M)"},
    [MAX_HELD] = {"--max-held", "SIZE", CLI_SERVE, "memory for all requests and replies (default 1G)"},
    [MAX_CONNECTIONS] = {"--max-connections", "N", CLI_SERVE, "open connections (default 4096)"},
    [MAX_REQUESTS] = {"--max-requests", "N", CLI_SERVE, "unfinished requests for each model (default 1024)"},
    [IDLE_TIMEOUT] = {"--idle-timeout", "S", CLI_SERVE, "seconds to wait for a silent client (default 75)"},
    [MAX_SEQUENCES] = {"--max-sequences", "N", CLI_SERVE, "sequences that are under way (default 1024)"},
    [SEQUENCE_TIMEOUT] = {"--sequence-timeout", "S", CLI_SERVE, "seconds that one may be idle (default 60)"},
    [DRAIN_TIMEOUT] = {"--drain-timeout", "S", CLI_SERVE, "seconds to finish after SIGTERM (default 25)"},
    [ALLOW_LOADING] = {"--allow-loading", NULL, CLI_SERVE, "let clients with the token load and unload"},
    [LOG_REQUESTS] = {"--log-requests", NULL, CLI_SERVE, "log every request, and not only failed ones"},
    [FOR] = {"--for", "MODEL", CLI_SERVE, "the load options after this are for that model alone"},
    [DEVICE] = {"--device", "NAME", CLI_LOADING_COMMANDS,
                "auto (default), cpu, cuda[:N], vulkan[:N] or a list"},
    [DTYPE] = {"--dtype", "TYPE", CLI_LOADING_COMMANDS, "float32, float16, bfloat16 or float8 to compute in"},
    [NO_BATCHING] = {"--no-batching", NULL, CLI_LOADING_COMMANDS, "never merge requests"},
    [MAX_BATCH] = {"--max-batch", "N", CLI_LOADING_COMMANDS, "most rows in a merged batch"},
    [PAD] = {"--pad", "NAME=VALUE", CLI_LOADING_COMMANDS, "fill an input so that different lengths merge"},
    [CARRY] = {"--carry", "OUTPUT=INPUT", CLI_SERVE | CLI_INSPECT, "a pair of ports that carries state"},
    [REPRODUCIBLE] = {"--reproducible", NULL, CLI_LOADING_COMMANDS, "the same bits whatever is merged"},
    [TF32] = {"--tf32", NULL, CLI_LOADING_COMMANDS, "allow TF32 in a GPU's float32 GEMMs"},
    [MEMORY_LIMIT] = {"--memory-limit", "SIZE", CLI_LOADING_COMMANDS, "in bytes, or with K, M or G"},
    [MAX_REQUEST_MEMORY] = {"--max-request-memory", "SIZE", CLI_LOADING_COMMANDS,
                            "one request's memory (default 1G in serve)"},
    [CORES] = {"--cores", "N", CLI_LOADING_COMMANDS, "CPU cores to use (default all)"},
    [TRACE] = {"--trace", "FILE", CLI_LOADING_COMMANDS & ~CLI_INSPECT, "write a timeline for Perfetto"},
    [HELP] = {"--help", NULL, CLI_LOADING_COMMANDS | CLI_DOCTOR, "show this"},
};

void ab_cli_print_flags(cli_command command) {
    for (const struct flag *flag = flags; flag < flags + FLAG_COUNT; flag++) {
        int width = 24 - (int)strlen(flag->name);
        if ((flag->commands & command) && flag->help)
            ab_cli_print("  %s %-*s %s", flag->name, width, flag->value ? flag->value : "", flag->help);
    }
}

// Returns what follows the digits, or NULL.
static const char *parse_number(const char *text, int64_t *number) {
    if (*text < '0' || *text > '9')
        return NULL;
    char *end;
    errno = 0;
    *number = strtoll(text, &end, 10);
    return errno ? NULL : end;
}

int ab_cli_parse_numbers(const char *text, char separator, int64_t *numbers, int capacity) {
    if (!*text)
        return 0;
    for (int count = 0; count < capacity; text++) {
        text = parse_number(text, &numbers[count++]);
        if (!text || *text != separator)
            return text && !*text ? count : -1;
    }
    return -1;
}

static bool parse_count(flag_id id, const char *text, int most, int *count) {
    int64_t number;
    const char *end = parse_number(text, &number);
    if (!end || *end || number < 1 || number > most)
        return AB_CLI_FAIL("%s takes a number from 1 to %d, not '%s'", flags[id].name, most, text);
    *count = (int)number;
    return true;
}

static bool parse_port(const char *text, int *port) {
    int64_t number;
    const char *end = parse_number(text, &number);
    if (!end || *end || number > UINT16_MAX)
        return AB_CLI_FAIL("--port takes a number from 0 to %d, not '%s'", UINT16_MAX, text);
    *port = (int)number;
    return true;
}

static bool parse_clients(const char *text, cli_options *options) {
    options->client_counts = ab_cli_parse_numbers(text, ',', options->clients, CLI_MAX_CLIENT_COUNTS);
    bool valid = options->client_counts > 0;
    for (int i = 0; i < options->client_counts; i++)
        valid = valid && options->clients[i] >= 1 && options->clients[i] <= CLI_MAX_THREADS;
    return valid || AB_CLI_FAIL("--clients takes up to %d numbers from 1 to %d, such as 1,8,32, not '%s'",
                                CLI_MAX_CLIENT_COUNTS, CLI_MAX_THREADS, text);
}

static bool parse_seconds(const char *text, double *seconds) {
    char *end;
    *seconds = strtod(text, &end);
    return (!*end && *seconds > 0 && *seconds <= 1e6) ||
           AB_CLI_FAIL("--seconds takes a number above 0 and up to 1000000, not '%s'", text);
}

static bool parse_size(flag_id id, const char *text, size_t *bytes) {
    static const char units[] = "KMG";
    int64_t number;
    const char *end = parse_number(text, &number);
    const char *unit = end && *end ? strchr(units, *end) : NULL;
    int shift = unit ? 10 * (int)(unit - units + 1) : 0;
    if (!end || end[unit != NULL] || number < 1 || number > INT64_MAX >> shift)
        return AB_CLI_FAIL("%s takes a size such as 500M or 2G, not '%s'", flags[id].name, text);
    *bytes = (size_t)number << shift;
    return true;
}

static bool parse_dtype(const char *text, ab_dtype *dtype) {
    static const ab_dtype choices[] = {AB_FLOAT32, AB_FLOAT16, AB_BFLOAT16, AB_FLOAT8};
    for (size_t i = 0; i < sizeof choices / sizeof *choices; i++) {
        *dtype = choices[i];
        if (strcmp(text, ab_dtype_name(*dtype)) == 0)
            return true;
    }
    return AB_CLI_FAIL("--dtype takes float32, float16, bfloat16 or float8, not '%s'", text);
}

static bool add_pad(cli_load_options *load, const char *name, size_t length, double value) {
    char *copy = strndup(name, length);
    if (copy)
        load->pad[load->model_options.pad_count++] = (ab_pad){copy, value};
    return copy || AB_CLI_FAIL("out of memory");
}

static bool parse_pad(const char *text, cli_load_options *load) {
    const char *equals = strrchr(text, '=');
    char *end = NULL;
    double value = equals ? strtod(equals + 1, &end) : 0;
    if (!equals || end == equals + 1 || *end)
        return AB_CLI_FAIL("--pad takes an input's name and a number, such as input_ids=0, not '%s'", text);
    return add_pad(load, text, (size_t)(equals - text), value);
}

// `input` lies in the command line, so only `output` needs a copy.
static bool add_carry(cli_load_options *load, const char *output, size_t length, const char *input) {
    char *copy = strndup(output, length);
    if (copy)
        load->carry[load->model_options.carry_count++] = (ab_carry){copy, input};
    return copy || AB_CLI_FAIL("out of memory");
}

static bool parse_carry(const char *text, cli_load_options *load) {
    const char *equals = strchr(text, '=');
    if (!equals)
        return AB_CLI_FAIL("--carry takes an output's and an input's name, such as stateN=state, not '%s'",
                           text);
    return add_carry(load, text, (size_t)(equals - text), equals + 1);
}

// Copies `base`, with room for `capacity` pads and as many carries. `deinit` is needed even after a failure.
static bool load_options_init(cli_load_options *load, const cli_load_options *base, size_t capacity) {
    *load = *base;
    load->model_options.pad = load->pad = ab_cli_allocate(capacity, sizeof(ab_pad));
    load->model_options.carry = load->carry = ab_cli_allocate(capacity, sizeof(ab_carry));
    load->model_options.pad_count = load->model_options.carry_count = 0;
    bool copied = load->pad && load->carry;
    for (size_t i = 0; copied && i < base->model_options.pad_count; i++)
        copied = add_pad(load, base->pad[i].name, SIZE_MAX, base->pad[i].value);
    for (size_t i = 0; copied && i < base->model_options.carry_count; i++)
        copied = add_carry(load, base->carry[i].output, SIZE_MAX, base->carry[i].input);
    return copied;
}

static void load_options_deinit(cli_load_options *load) {
    for (size_t i = 0; i < load->model_options.pad_count; i++)
        free((char *)load->pad[i].name);
    for (size_t i = 0; i < load->model_options.carry_count; i++)
        free((char *)load->carry[i].output);
    free(load->pad);
    free(load->carry);
}

// A model's own options begin as those for all models, which come before the first --for.
static bool begin_override(cli_options *options, const char *name) {
    cli_serve_options *serve = &options->serve;
    for (size_t i = 0; i < serve->override_count; i++) {
        if (strcmp(serve->overrides[i].model_name, name) == 0)
            return AB_CLI_FAIL("--for names '%s' twice", name);
    }
    cli_load_options base = options->load;
    base.model_name = name;
    return load_options_init(&serve->overrides[serve->override_count++], &base, options->argument_count);
}

static bool apply_flag(cli_options *options, flag_id id, const char *value) {
    cli_serve_options *serve = &options->serve;
    cli_load_options *load =
        serve->override_count ? &serve->overrides[serve->override_count - 1] : &options->load;
    ab_model_options *model = &load->model_options;
    if (serve->override_count > 0 && id >= HOST && id < FOR)
        return AB_CLI_FAIL("%s is for the whole server, so it must come before --for", flags[id].name);
    switch (id) {
    case INPUT:
    case SHAPE:
        options->assignments[options->assignment_count++] = (cli_assignment){value, id == SHAPE};
        break;
    case OUTPUT_DIR: options->output_dir = value; break;
    case CLIENTS: return parse_clients(value, options);
    case SECONDS: return parse_seconds(value, &options->seconds);
    case PINNED: options->pinned = true; break;
    case JSON: options->json = true; break;
    case PROFILE: options->profile = true; break;
    case THREADS: return parse_count(id, value, CLI_MAX_THREADS, &options->threads);
    case ITERATIONS: return parse_count(id, value, INT_MAX, &options->iterations);
    case BATCHING:
        model->no_batching = false;
        model->reproducible = true;
        break;
    case CHECK: options->checked_device = value; break;
    case CHECK_TIMEOUT: return parse_count(id, value, 86400, &options->check_seconds);
    case CHECK_WORKER: return parse_count(id, value, INT_MAX, &options->first_check);
    case HOST: serve->host = value; break;
    case PORT: return parse_port(value, &serve->port);
    case TOKEN_FILE: serve->token_file = value; break;
    case MAX_BODY: return parse_size(id, value, &serve->max_body);
    case MAX_HELD: return parse_size(id, value, &serve->max_held);
    case MAX_CONNECTIONS: return parse_count(id, value, 1000000, &serve->max_connections);
    case MAX_REQUESTS: return parse_count(id, value, 4096, &serve->max_requests);
    case IDLE_TIMEOUT: return parse_count(id, value, 86400, &serve->idle_seconds);
    case MAX_SEQUENCES: return parse_count(id, value, 1000000, &serve->max_sequences);
    case SEQUENCE_TIMEOUT: return parse_count(id, value, 86400, &serve->sequence_seconds);
    case DRAIN_TIMEOUT: return parse_count(id, value, 86400, &serve->drain_seconds);
    case ALLOW_LOADING: serve->allow_loading = true; break;
    case LOG_REQUESTS: serve->log_requests = true; break;
    case FOR: return begin_override(options, value);
    case DEVICE: load->device = value; break;
    case DTYPE: return parse_dtype(value, &model->dtype);
    case NO_BATCHING: model->no_batching = true; break;
    case MAX_BATCH: return parse_count(id, value, INT_MAX, &model->max_batch);
    case PAD: return parse_pad(value, load);
    case CARRY: return parse_carry(value, load);
    case REPRODUCIBLE: model->reproducible = true; break;
    case TF32: model->tf32 = true; break;
    case MEMORY_LIMIT: return parse_size(id, value, &load->device_options.memory_limit);
    case MAX_REQUEST_MEMORY: return parse_size(id, value, &model->request_memory_limit);
    case CORES: return parse_count(id, value, CLI_MAX_THREADS, &load->device_options.threads);
    case TRACE: options->trace_path = value; break;
    default: options->help = true; break;
    }
    return true;
}

static flag_id find_flag(cli_command command, const char *name, size_t length) {
    flag_id id = 0;
    for (; id < FLAG_COUNT; id++) {
        const struct flag *flag = &flags[id];
        if ((flag->commands & command) && strncmp(flag->name, name, length) == 0 && !flag->name[length])
            break;
    }
    return id;
}

// Takes "--flag", "--flag value" or "--flag=value", and returns how many arguments that was, or 0.
static int parse_flag(cli_options *options, cli_command command, char *const *arguments) {
    const char *text = strcmp(arguments[0], "-h") == 0 ? "--help" : arguments[0];
    size_t length = strcspn(text, "=");
    flag_id id = find_flag(command, text, length);
    if (id == FLAG_COUNT)
        return AB_CLI_FAIL("this command has no option %.*s; try --help", (int)length, text);
    bool attached = text[length] == '=';
    if (!flags[id].value)
        return attached ? AB_CLI_FAIL("%s takes no value", flags[id].name) : apply_flag(options, id, "");
    const char *value = attached ? text + length + 1 : arguments[1];
    if (!value || !*value)
        return AB_CLI_FAIL("%s needs a value: %s %s", flags[id].name, flags[id].name, flags[id].value);
    return apply_flag(options, id, value) ? 2 - attached : 0;
}

static bool parse_model_path(cli_options *options, cli_command command, const char *text) {
    if (command == CLI_SERVE)
        options->serve.operands[options->serve.operand_count++] = text;
    else if (options->model_path || !(command & CLI_LOADING_COMMANDS))
        return AB_CLI_FAIL("unexpected argument '%s'; try --help", text);
    options->model_path = text;
    return true;
}

bool ab_cli_options_init(cli_options *options, cli_command command, char *const *arguments) {
    size_t count = 0;
    while (arguments[count])
        count++;
    *options = (cli_options){
        .assignments = ab_cli_allocate(count, sizeof(cli_assignment)),
        .argument_count = count,
        .clients = {1, 8, 32},
        .seconds = 2,
        .threads = 31,
        .iterations = 500,
        .check_seconds = 60,
        .serve = {.operands = ab_cli_allocate(count, sizeof(const char *)),
                  .overrides = ab_cli_allocate(count, sizeof(cli_load_options)),
                  .host = "127.0.0.1",
                  .port = 8000,
                  .max_connections = 4096,
                  .max_requests = 1024,
                  .max_sequences = 1024,
                  .idle_seconds = 75,
                  .sequence_seconds = 60,
                  .drain_seconds = 25, // Kubernetes kills after 30
                  .max_body = 64 << 20},
    };
    cli_load_options defaults = {
        .device = "auto", .device_options = AB_DEVICE_OPTIONS_INIT, .model_options = AB_MODEL_OPTIONS_INIT};
    defaults.model_options.no_batching = command == CLI_STRESS;
    // A server's requests come from other people, and a small one can ask for a huge output.
    defaults.model_options.request_memory_limit = command == CLI_SERVE ? (size_t)1 << 30 : 0;
    if (!load_options_init(&options->load, &defaults, count) || !options->assignments ||
        !options->serve.operands || !options->serve.overrides)
        return false;
    for (int used; *arguments; arguments += used) {
        used = **arguments == '-' ? parse_flag(options, command, arguments)
                                  : parse_model_path(options, command, *arguments);
        if (!used)
            return false;
    }
    if (options->client_counts == 0 && !options->profile)
        options->client_counts = 3;
    if ((command & CLI_LOADING_COMMANDS) && !options->model_path && !options->help)
        return AB_CLI_FAIL("no model was given; try --help");
    return true;
}

void ab_cli_options_deinit(cli_options *options) {
    load_options_deinit(&options->load);
    for (size_t i = 0; i < options->serve.override_count; i++)
        load_options_deinit(&options->serve.overrides[i]);
    free(options->serve.overrides);
    free(options->serve.operands);
    free(options->assignments);
}

bool ab_cli_open_device(const cli_load_options *options, ab_device **device) {
    if (!ab_cli_check(ab_device_open(options->device, &options->device_options, device)))
        return false;
    ab_cli_note("device: %s (%s)", ab_device_name(*device), ab_device_description(*device));
    const char *reason = ab_device_fallback_reason();
    if (reason)
        ab_cli_note("warning: using the CPU, because the NVIDIA GPU did not open: %s", reason);
    return true;
}

bool ab_cli_load(const cli_options *options, ab_model **model) {
    ab_device *device;
    if (!ab_cli_open_device(&options->load, &device))
        return false;
    bool loaded =
        ab_cli_check(ab_model_load(device, options->model_path, &options->load.model_options, model));
    ab_device_release(device);
    return loaded;
}
