// The part of values.h that long sums use.
#include "backends/cpu/kernels/values.h"

ab_dtype ab_values_wide_type(ab_dtype dtype) {
    return ab_dtype_is_float(dtype) ? AB_FLOAT64 : dtype == AB_UINT64 ? AB_UINT64 : AB_INT64;
}

void ab_values_widen(ab_dtype dtype, const void *elements, int64_t count, void *wide) {
    ab_block values;
    ab_values_cast(dtype, ab_values_load(dtype, elements, count, &values), ab_values_wide_type(dtype), count,
                   wide);
}

void ab_values_narrow(ab_dtype dtype, const void *wide, int64_t count, void *elements) {
    ab_block values;
    ab_values_cast(ab_values_wide_type(dtype), wide, dtype, count, &values);
    ab_values_store(dtype, &values, count, elements);
}

ab_opcode ab_reduction_opcode(ab_reduction reduction) {
    static const ab_opcode opcodes[] = {[AB_SUM] = AB_OP_ADD,
                                        [AB_MEAN] = AB_OP_ADD,
                                        [AB_MAX] = AB_OP_MAX,
                                        [AB_MIN] = AB_OP_MIN,
                                        [AB_PRODUCT] = AB_OP_MUL};
    return opcodes[reduction];
}
