// The abreast command: picks the subcommand, and loads its model.
#include <stdio.h>
#include <string.h>

#include "commands/commands.h"
#include "common/console.h"
#include "common/tracing.h"

enum { SUCCESS, FAILURE, BAD_USAGE };

static bool inspect(const cli_options *options, ab_model *model) {
    (void)options;
    ab_cli_print_lines(ab_model_report(model));
    return true;
}

static const struct command {
    const char *name;
    cli_command id;
    bool (*with_model)(const cli_options *, ab_model *);
    const char *summary;
} commands[] = {
    {"run", CLI_RUN, ab_cli_run, "Run one request from .npy files"},
    {"bench", CLI_BENCH, ab_cli_bench, "Measure throughput and latency by the number of client threads"},
    {"stress", CLI_STRESS, ab_cli_stress, "Check that concurrent results equal lone ones, bit for bit"},
    {"compare", CLI_COMPARE, ab_cli_compare, "Give a narrower type's error and speed against float32"},
    {"inspect", CLI_INSPECT, inspect, "Show a model's inputs and outputs, and what it compiles to"},
    {"serve", CLI_SERVE, NULL, "Serve models over HTTP, with the Open Inference Protocol"},
    {"doctor", CLI_DOCTOR, NULL, "List the devices and why any is missing, or test one"},
};
enum { COMMAND_COUNT = sizeof commands / sizeof *commands };

static void print_overview(void (*print)(const char *, ...)) {
    print("Usage: abreast COMMAND [MODEL] [OPTIONS]");
    print("Runs one ONNX model from many threads at once.");
    print("%s", "");
    for (int i = 0; i < COMMAND_COUNT; i++)
        print("  %-10s %s", commands[i].name, commands[i].summary);
    print("%s", "");
    print("  --version  Print the version");
    print("  --help     Show this; after a command, show its options");
}

static void print_help(const struct command *command) {
    const char *operands = command->with_model ? " MODEL [OPTIONS]" : " [OPTIONS]";
    ab_cli_print("Usage: abreast %s%s", command->name,
                 command->id == CLI_SERVE ? " [NAME=]PATH... [OPTIONS]" : operands);
    ab_cli_print("%s.", command->summary);
    ab_cli_print("%s", "");
    ab_cli_print_flags(command->id);
}

static bool execute(const struct command *command, const cli_options *options, char *const *arguments) {
    if (options->help) {
        print_help(command);
        return true;
    }
    if (!command->with_model)
        return command->id == CLI_SERVE ? ab_cli_serve(arguments) : ab_cli_doctor(options);
    if (!ab_cli_trace_start(options))
        return false;
    ab_model *model = NULL;
    bool succeeded = ab_cli_load(options, &model) && command->with_model(options, model);
    ab_model_release(model);
    return ab_cli_trace_stop(options) && succeeded;
}

static int dispatch(const char *name, char *const *arguments) {
    if (strcmp(name, "--version") == 0) {
        ab_cli_print("abreast %s", ab_version());
        return SUCCESS;
    }
    if (strcmp(name, "--help") == 0 || strcmp(name, "-h") == 0) {
        print_overview(ab_cli_print);
        return SUCCESS;
    }
    for (const struct command *command = commands; command < commands + COMMAND_COUNT; command++) {
        if (strcmp(name, command->name) != 0)
            continue;
        cli_options options;
        int status = BAD_USAGE;
        if (ab_cli_options_init(&options, command->id, arguments))
            status = execute(command, &options, arguments) ? SUCCESS : FAILURE;
        ab_cli_options_deinit(&options);
        return status;
    }
    ab_cli_error("there is no command '%s'; try --help", name);
    return BAD_USAGE;
}

int main(int count, char **arguments) {
    setvbuf(stderr, NULL, _IOLBF, BUFSIZ); // lines are written a character at a time
    if (count < 2) {
        print_overview(ab_cli_note);
        return BAD_USAGE;
    }
    int status = dispatch(arguments[1], arguments + 2);
    if (ferror(stdout)) {
        ab_cli_error("cannot write to standard output");
        return FAILURE;
    }
    return status;
}
