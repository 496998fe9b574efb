#include "common/shapes.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>

#include "common/axis_formula.h"
#include "common/console.h"

enum { SEQUENCE_LENGTH = 16, IMAGE_SIDE = 224, IMAGE_CHANNELS = 3, UNDECIDED = -1 };

typedef enum kind {
    PLAIN,
    PAST,    // the length of a decoder's cache
    TOTAL,   // that of the cache and the new tokens together
    FORMULA, // over the names of other axes
} kind;

// The axes that have one name.
typedef struct dimension {
    const char *name;
    const ab_port *port; // the first input that has it, unless that is a mask and another is not
    int axis;
    kind kind;
    int64_t size;
    bool is_given; // by an input that the request has
} dimension;

typedef struct chooser {
    dimension *dimensions;
    size_t count;
    dimension *past, *tokens; // the first of its kind, and the length of the new tokens; or NULL
} chooser;

bool ab_cli_mentions(const char *name, const char *word) {
    for (; name && *name; name++) {
        if (strncasecmp(name, word, strlen(word)) == 0)
            return true;
    }
    return false;
}

static bool is_mask(const ab_port *port) {
    return ab_cli_mentions(port->name, "mask");
}

static bool is_batch(const char *name, int axis) {
    return axis == 0 || ab_cli_mentions(name, "batch");
}

static bool is_past(const char *name, int axis) {
    return !is_batch(name, axis) && (ab_cli_mentions(name, "past") || ab_cli_mentions(name, "cache"));
}

bool ab_cli_has_past(const ab_model *model) {
    for (size_t i = 0; i < ab_model_input_count(model); i++) {
        const ab_port *port = ab_model_input(model, i);
        for (int axis = 0; axis < port->rank; axis++) {
            if (is_past(port->axis_names[axis], axis))
                return true;
        }
    }
    return false;
}

static dimension *find(const chooser *self, const char *name, size_t length) {
    for (dimension *found = self->dimensions; found < self->dimensions + self->count; found++) {
        if (strncmp(found->name, name, length) == 0 && found->name[length] == '\0')
            return found;
    }
    return NULL;
}

static const char *name_of(const ab_port *port, int axis) {
    return port->axis_names[axis] ? port->axis_names[axis] : "";
}

static void collect(chooser *self, const ab_port *port, const ab_tensor *given) {
    for (int axis = 0; axis < port->rank; axis++) {
        if (port->shape[axis] >= 0)
            continue;
        const char *name = name_of(port, axis);
        dimension *known = find(self, name, strlen(name));
        if (!known) {
            known = &self->dimensions[self->count++];
            *known = (dimension){name, port, axis, .size = UNDECIDED};
        }
        if (is_mask(known->port) && !is_mask(port)) {
            known->port = port;
            known->axis = axis;
        }
        if (!known->is_given && given && axis < ab_tensor_rank(given)) {
            known->size = ab_tensor_shape(given)[axis];
            known->is_given = true;
        }
    }
}

static int64_t size_of_name(const void *context, const char *name, size_t length) {
    const dimension *found = find(context, name, length);
    return found ? found->size : -1;
}

// Stands in for the sizes before they are chosen, to tell a formula from a name such as "batch-size".
static int64_t any_size(const void *context, const char *name, size_t length) {
    return find(context, name, length) ? IMAGE_SIDE : -1;
}

static void classify(chooser *self, cli_guess guess) {
    dimension *end = self->dimensions + self->count;
    for (dimension *each = self->dimensions; each < end; each++) {
        if (ab_cli_looks_like_formula(each->name) &&
            !isnan(ab_cli_evaluate_formula(each->name, any_size, self)))
            each->kind = FORMULA;
        else if (is_batch(each->name, each->axis))
            continue;
        else if (ab_cli_mentions(each->name, "total") ||
                 (is_mask(each->port) && each->axis == each->port->rank - 1))
            each->kind = TOTAL;
        else if (is_past(each->name, each->axis))
            each->kind = PAST;
        else if (!self->tokens)
            self->tokens = each;
        if (each->kind == PAST && !self->past)
            self->past = each;
    }
    for (dimension *each = self->dimensions; each < end; each++) {
        if (each->kind == TOTAL && (!self->past || guess == CLI_NO_TOTALS))
            each->kind = PLAIN;
    }
}

static int64_t usual_size(const chooser *self, const dimension *wanted, cli_guess guess) {
    const char *name = wanted->name;
    if (wanted->kind == PAST)
        return self->past->is_given ? self->past->size : guess == CLI_NO_PAST ? 0 : SEQUENCE_LENGTH;
    if (is_batch(name, wanted->axis) || (wanted == self->tokens && guess == CLI_ONE_NEW_TOKEN))
        return 1;
    if (wanted->port->rank == 4 && ab_cli_mentions(name, "channel"))
        return IMAGE_CHANNELS;
    if (wanted->port->rank == 4 && (ab_cli_mentions(name, "height") || ab_cli_mentions(name, "width")))
        return IMAGE_SIDE;
    return SEQUENCE_LENGTH;
}

static bool is_derived(const dimension *candidate) {
    return candidate->kind == TOTAL || candidate->kind == FORMULA;
}

// A decoder with no dynamic axis for its new tokens takes one at a time.
static int64_t derived_size(const chooser *self, const dimension *wanted) {
    double size = wanted->kind == FORMULA
                      ? ab_cli_evaluate_formula(wanted->name, size_of_name, self)
                      : (double)self->past->size + (self->tokens ? (double)self->tokens->size : 1);
    return size >= 0 && isfinite(size) ? (int64_t)fmin(size, INT32_MAX) : UNDECIDED;
}

static void resize(const chooser *self, const dimension *changed, int64_t size) {
    for (dimension *each = self->dimensions; each < self->dimensions + self->count; each++) {
        if (!each->is_given && (each == changed || (each->kind == PAST && changed->kind == PAST)))
            each->size = size;
    }
}

// Looks for a size of `open` at which a derived axis gets the size that it was given. Formulas for sizes
// grow with their operands, so bisection finds the least.
static bool solve(const chooser *self, const dimension *given, const dimension *open) {
    if (open->is_given || is_derived(open))
        return false;
    int64_t usual = open->size, low = 0, high = given->size * IMAGE_SIDE;
    while (low < high) {
        int64_t middle = low + (high - low) / 2;
        resize(self, open, middle);
        if (derived_size(self, given) < given->size)
            low = middle + 1;
        else
            high = middle;
    }
    resize(self, open, low);
    if (derived_size(self, given) == given->size)
        return true;
    resize(self, open, usual);
    return false;
}

static void choose(const chooser *self, cli_guess guess) {
    dimension *end = self->dimensions + self->count;
    for (dimension *each = self->dimensions; each < end; each++) {
        if (!each->is_given && !is_derived(each))
            each->size = usual_size(self, each, guess);
    }
    for (const dimension *each = self->dimensions; each < end; each++) {
        bool holds = !each->is_given || !is_derived(each) || each->size > INT32_MAX ||
                     derived_size(self, each) == each->size || (self->past && solve(self, each, self->past));
        for (const dimension *open = self->dimensions; !holds && open < end; open++)
            holds = solve(self, each, open);
    }
    for (kind next = TOTAL; next <= FORMULA; next++) { // a formula may name a total
        for (dimension *each = self->dimensions; each < end; each++) {
            if (!each->is_given && each->kind == next)
                each->size = derived_size(self, each);
        }
    }
}

static void fill_in_shape(const chooser *self, ab_port *port) {
    for (int axis = 0; axis < port->rank; axis++) {
        const char *name = name_of(port, axis);
        if (port->shape[axis] < 0)
            port->shape[axis] = size_of_name(self, name, strlen(name));
        if (port->shape[axis] < 0) // its formula comes to no size
            port->shape[axis] = SEQUENCE_LENGTH;
    }
}

ab_port *ab_cli_choose_shapes(const cli_request *request, cli_guess guess) {
    chooser self = {.dimensions = ab_cli_allocate(request->input_count * AB_MAX_RANK, sizeof(dimension))};
    ab_port *ports = self.dimensions ? ab_cli_allocate(request->input_count, sizeof *ports) : NULL;
    for (size_t i = 0; ports && i < request->input_count; i++)
        collect(&self, ab_model_input(request->model, i), request->inputs[i].tensor);
    if (ports) {
        classify(&self, guess);
        choose(&self, guess);
    }
    for (size_t i = 0; ports && i < request->input_count; i++) {
        ports[i] = *ab_model_input(request->model, i);
        fill_in_shape(&self, &ports[i]);
    }
    free(self.dimensions);
    return ports;
}

bool ab_cli_create_missing_inputs(cli_request *request, cli_guess guess) {
    ab_port *ports = ab_cli_choose_shapes(request, guess);
    bool made = ports != NULL;
    for (size_t i = 0; made && i < request->input_count; i++)
        made = request->inputs[i].tensor ||
               ab_cli_check(ab_tensor_create(ports[i].dtype, ports[i].rank, ports[i].shape,
                                             &request->inputs[i].tensor));
    free(ports);
    return made;
}
