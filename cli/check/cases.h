// The self-test's models. Their lists and attributes are written as common/onnx_writer.h has them.
#ifndef ABREAST_CLI_CHECK_CASES_H
#define ABREAST_CLI_CHECK_CASES_H

#include <stddef.h>

// The sizes of the axes that are named "past" and of the other named ones, and the bound on INDICES.
enum { CLI_PAST_LENGTH = 37, CLI_DYNAMIC_SIZE = 3, CLI_INDEX_LIMIT = 7 };

typedef struct cli_case_operand {
    enum { CLI_INPUT, CLI_INDICES, CLI_WEIGHTS, CLI_CONSTANT } kind; // the second and the last are int64
    const char *name;
    const char *list; // its dims, or a constant's elements
} cli_case_operand;

typedef struct cli_case_node {
    const char *op_type, *inputs, *outputs, *attributes;
} cli_case_node;

// Each array ends at its first entry that is all zero, or when it is full.
typedef struct cli_case {
    const char *name;
    cli_case_operand operands[6];
    cli_case_node nodes[6];
    const char *outputs[3];
} cli_case;

extern const cli_case ab_cli_cases[];
extern const size_t ab_cli_case_count;

// What the checks of threads run. Its requests can merge.
extern const cli_case ab_cli_threaded_case;

#endif
