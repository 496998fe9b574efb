#include "engine/compiled/carry.h"

#include <stdio.h>
#include <string.h>

#include "base/alloc.h"
#include "engine/compiled/ports.h"

// How an input's name and its output's differ. The first few rules are those of KV caches.
static const struct naming {
    const char *input_prefix, *output_prefix, *input_suffix, *output_suffix;
} namings[] = {
    {"past_key_values.", "present.", "", ""},
    {"past", "present", "", ""},
    {"", "new_", "", ""},
    {"", "next_", "", ""},
    {"", "out_", "", ""},
    {"in_", "out_", "", ""},
    {"input_", "output_", "", ""},
    {"", "", "", "_new"},
    {"", "", "", "_next"},
    {"", "", "", "_out"},
    {"", "", "_in", "_out"},
    {"", "", "", "N"},
    {"", "", "", "n"},
    {"", "", "0", "n"},
    {"", "", "_0", "_n"},
};
enum { KV_NAMINGS = 2, LONGEST_NAME = 256 };

static bool starts_with(const char *text, const char *prefix) {
    return strncmp(text, prefix, strlen(prefix)) == 0;
}

// `audio_in` and `audio_out` are no pair, so a name must also say that it is state. A transformer's
// `hidden_states` are its activations.
static bool speaks_of_state(const char *stem) {
    return strcmp(stem, "h") == 0 || strcmp(stem, "c") == 0 || strstr(stem, "cache") ||
           (strstr(stem, "state") && !strstr(stem, "hidden_states"));
}

// Writes the name of the input that the rule pairs with this output. It returns false if there can be none.
static bool input_name_for(const char *output, size_t rule, char name[LONGEST_NAME]) {
    const struct naming *naming = &namings[rule];
    size_t length = strlen(output), first = strlen(naming->output_prefix),
           last = strlen(naming->output_suffix);
    if (length < first + last || length >= LONGEST_NAME / 2 || !starts_with(output, naming->output_prefix) ||
        strcmp(output + length - last, naming->output_suffix) != 0)
        return false;
    char stem[LONGEST_NAME / 2];
    (void)snprintf(stem, sizeof stem, "%.*s", (int)(length - first - last), output + first);
    (void)snprintf(name, LONGEST_NAME, "%s%s%s", naming->input_prefix, stem, naming->input_suffix);
    return rule < KV_NAMINGS || speaks_of_state(stem);
}

static int64_t size_at(const ab_compiled *compiled, ab_sym dim, int32_t symbol, int64_t value,
                       int64_t *symbols) {
    for (size_t i = 0; i < compiled->symbol_count; i++)
        symbols[i] = (int32_t)i == symbol ? value : 1;
    return ab_sym_evaluate(compiled->graph->syms, dim, symbols, &value) ? value : 0;
}

// Returns the axis along which the output is longer than the input, or -1. GroupQueryAttention's present has
// max(past, total) rows. Broadcasting gives such a size too, so that counts only for an input named "past".
static int growing_axis(const ab_compiled *compiled, size_t input, size_t output, int64_t *symbols) {
    enum { SHORT = 2, LONG = 1000 };
    for (int axis = 0; axis < compiled->ports[input].rank; axis++) {
        int32_t symbol = compiled->port_symbols[input].by_axis[axis];
        ab_sym dim = ab_port_dim(compiled, output, axis);
        if (symbol >= 0 && ab_sym_mentions(compiled->graph->syms, dim, (size_t)symbol) &&
            (size_at(compiled, dim, symbol, SHORT, symbols) > SHORT ||
             (starts_with(compiled->ports[input].name, "past") &&
              size_at(compiled, dim, symbol, 0, symbols) > 0 &&
              size_at(compiled, dim, symbol, LONG, symbols) == LONG)))
            return axis;
    }
    return -1;
}

// Either port may be AB_NO_PORT.
static void add_pair(ab_compiled *compiled, const char *name, size_t input, size_t output) {
    compiled->carried[compiled->carried_count++] =
        (ab_carried){name, input, output == AB_NO_PORT ? output : output - compiled->input_count, -1};
    if (input != AB_NO_PORT)
        compiled->is_carried[input] = true;
    if (output != AB_NO_PORT)
        compiled->is_carried[output] = true;
}

static bool can_pair(const ab_compiled *compiled, size_t input, size_t output) {
    const ab_port *taken = &compiled->ports[input], *given = &compiled->ports[output];
    return !compiled->is_carried[input] && !compiled->is_carried[output] && taken->dtype == given->dtype &&
           taken->rank == given->rank;
}

static ab_status add_named(ab_compiled *compiled, ab_carry pair) {
    size_t input = 0, output;
    AB_TRY(AB_CHECK_GIVEN(pair.input));
    AB_TRY(ab_find_output(compiled, pair.output, &output));
    AB_TRY(ab_find_input(compiled, pair.input, &input));
    if (compiled->is_carried[input] || compiled->is_carried[output])
        return AB_FAIL(AB_INVALID_ARGUMENT, "'%s' is named twice",
                       compiled->is_carried[input] ? pair.input : pair.output);
    if (!can_pair(compiled, input, output))
        return AB_FAIL(AB_INVALID_ARGUMENT, "output '%s' is %s, which does not suit input '%s', %s",
                       pair.output, ab_port_text(&compiled->ports[output]).text, pair.input,
                       ab_port_text(&compiled->ports[input]).text);
    add_pair(compiled, compiled->ports[input].name, input, output);
    return AB_OK;
}

// A file for the first step has only the outputs, and names its state as the file for the later steps does.
static ab_status add_by_name(ab_compiled *compiled, size_t output) {
    char name[LONGEST_NAME];
    for (size_t rule = 0; rule < AB_COUNT_OF(namings); rule++) {
        if (!input_name_for(compiled->ports[output].name, rule, name))
            continue;
        for (size_t input = 0; input < ab_compiled_given_count(compiled); input++)
            if (strcmp(compiled->ports[input].name, name) == 0 && can_pair(compiled, input, output))
                add_pair(compiled, compiled->ports[input].name, input, output);
    }
    for (size_t rule = 0; rule < KV_NAMINGS && !compiled->is_carried[output]; rule++) {
        if (!input_name_for(compiled->ports[output].name, rule, name))
            continue;
        const char *kept = ab_arena_string(&compiled->graph->arena, name, strlen(name));
        if (!kept)
            return AB_FAIL_NO_MEMORY();
        add_pair(compiled, kept, AB_NO_PORT, output);
    }
    return AB_OK;
}

static ab_status find_growing_axes(ab_compiled *compiled) {
    int64_t *symbols = AB_NEW_ARRAY(int64_t, compiled->symbol_count);
    for (ab_carried *pair = compiled->carried; symbols && pair < compiled->carried + compiled->carried_count;
         pair++)
        if (pair->input != AB_NO_PORT && pair->output != AB_NO_PORT)
            pair->growing_axis =
                growing_axis(compiled, pair->input, compiled->input_count + pair->output, symbols);
    ab_free(symbols);
    return symbols ? AB_OK : AB_FAIL_NO_MEMORY();
}

static ab_status begin(ab_compiled *compiled) {
    compiled->carried_count = 0;
    compiled->carried = AB_ARENA_NEW(&compiled->graph->arena, ab_carried, compiled->port_count);
    compiled->is_carried = AB_ARENA_NEW(&compiled->graph->arena, bool, compiled->port_count);
    return compiled->carried && compiled->is_carried ? AB_OK : AB_FAIL_NO_MEMORY();
}

// A past that no output renews holds the keys or values for cross-attention, which the first step wrote.
ab_status ab_find_carried(ab_compiled *compiled, const ab_carry *named, size_t count) {
    AB_TRY(begin(compiled));
    for (size_t i = 0; i < count; i++) {
        ab_status status = named ? add_named(compiled, named[i]) : AB_CHECK_GIVEN(named);
        if (status != AB_OK)
            return AB_FAIL_WITHIN(status, "carry");
    }
    for (size_t port = compiled->input_count; port < compiled->port_count; port++)
        AB_TRY(add_by_name(compiled, port));
    for (size_t port = 0; compiled->carried_count > 0 && port < compiled->input_count; port++) {
        const char *name = compiled->ports[port].name;
        if (!compiled->is_carried[port] && (starts_with(name, "past_key") || starts_with(name, "past_value")))
            add_pair(compiled, name, port, AB_NO_PORT);
    }
    return compiled->carried_count > 0 ? find_growing_axes(compiled) : AB_OK;
}

ab_status ab_select_carried(const ab_compiled *whole, ab_compiled *selection) {
    AB_TRY(begin(selection));
    for (const ab_carried *pair = whole->carried; pair < whole->carried + whole->carried_count; pair++) {
        size_t output = pair->output == AB_NO_PORT ? AB_NO_PORT : selection->input_count;
        while (output < selection->port_count &&
               selection->ports[output].name != whole->ports[whole->input_count + pair->output].name)
            output++;
        if (output == selection->port_count)
            return begin(selection);
        add_pair(selection, pair->name, pair->input, output);
        selection->carried[selection->carried_count - 1].growing_axis = pair->growing_axis;
    }
    return AB_OK;
}
