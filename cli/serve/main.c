// abreast-serve: what `abreast serve` becomes. It takes the same arguments.
#include <stdio.h>
#include <unistd.h>

#include "common/clock.h"
#include "common/console.h"
#include "common/tracing.h"
#include "serve/http/address.h"
#include "serve/http/listener.h"
#include "serve/models/startup.h"
#include "serve/support/log.h"
#include "serve/support/signals.h"

enum { SUCCESS, FAILURE, BAD_USAGE };

// A body in JSON can grow fourfold as a tensor, and needs room for both.
static size_t default_budget(size_t max_body) {
    const size_t least = (size_t)1 << 30, bodies = 16;
    return max_body < least / bodies ? least : max_body < SIZE_MAX / bodies ? bodies * max_body : SIZE_MAX;
}

static bool read_operands(serve_server *server) {
    serve_http_error error;
    return ab_serve_read_operands(&server->roots, server->options.operands, server->options.operand_count,
                                  &error) ||
           AB_CLI_FAIL("%s", error.message);
}

static bool read_token(serve_server *server) {
    return ab_serve_token_init(&server->token, server->options.token_file) &&
           (server->token.size > 0 || !server->options.allow_loading ||
            AB_CLI_FAIL("--allow-loading needs a token: give --token-file, or set ABREAST_TOKEN"));
}

// Takes over `socket`.
static bool load_and_serve(serve_server *server, int socket, int hangups) {
    server->loader = (serve_loader){.catalog = &server->catalog,
                                    .sequences = &server->sequences,
                                    .placements = &server->placements,
                                    .roots = &server->roots,
                                    .draining = &server->draining,
                                    .hangups = hangups};
    ab_serve_sequences_init(&server->sequences, &server->catalog, server->options.max_sequences,
                            server->options.sequence_seconds * AB_CLI_SECOND);
    bool succeeded = ab_serve_catalog_init(&server->catalog) &&
                     ab_serve_load_at_start(&server->loader, server->options.allow_loading) &&
                     ab_serve_loader_start(&server->loader);
    if (succeeded) {
        succeeded = ab_serve_until_signalled(server, socket);
        ab_serve_loader_stop(&server->loader);
    } else {
        close(socket);
    }
    ab_serve_sequences_deinit(&server->sequences);
    ab_serve_catalog_deinit(&server->catalog);
    return succeeded;
}

// The port is bound before the models load, so that a port which is taken is reported at once.
static bool serve(const cli_options *options) {
    const cli_serve_options *given = &options->serve;
    serve_server server = {
        .options = *given,
        .budget.limit = given->max_held ? given->max_held : default_budget(given->max_body),
    };
    json_object_seed(0); // while there is one thread
    int hangups = ab_serve_catch_hangups();
    if (hangups < 0 || !read_token(&server) || !ab_serve_log_start())
        return false;
    int socket = ab_serve_bind(given->host, given->port);
    if (socket < 0)
        return false;
    bool succeeded = read_operands(&server) && ab_serve_placements_init(&server.placements, options);
    if (succeeded)
        succeeded = load_and_serve(&server, socket, hangups);
    else
        close(socket);
    ab_serve_placements_deinit(&server.placements);
    ab_serve_sources_deinit(&server.roots);
    ab_serve_log_flush();
    return succeeded;
}

static bool execute(const cli_options *options) {
    if (options->help) {
        ab_cli_print_flags(CLI_SERVE);
        return true;
    }
    if (!ab_cli_trace_start(options))
        return false;
    bool succeeded = serve(options);
    return ab_cli_trace_stop(options) && succeeded;
}

int main(int count, char **arguments) {
    setvbuf(stderr, NULL, _IOLBF, BUFSIZ); // lines are written a character at a time
    cli_options options;
    int status = BAD_USAGE;
    if (ab_cli_options_init(&options, CLI_SERVE, arguments + (count > 0)))
        status = execute(&options) ? SUCCESS : FAILURE;
    ab_cli_options_deinit(&options);
    return status;
}
