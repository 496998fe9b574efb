#include "primitives/expression.h"

static const struct {
    const char *name;
    int arity;
} opcodes[AB_OPCODE_COUNT] = {
#define ENTRY(name, arity) {#name, arity},
    AB_OPCODES(ENTRY)
#undef ENTRY
};

int ab_opcode_arity(ab_opcode opcode) {
    return opcodes[opcode].arity;
}

const char *ab_opcode_name(ab_opcode opcode) {
    return opcodes[opcode].name;
}
