#include "serve/protocol/datatype.h"

const char *ab_serve_datatype(ab_dtype dtype) {
    switch (dtype) {
    case AB_BOOL: return "BOOL";
    case AB_INT8: return "INT8";
    case AB_INT16: return "INT16";
    case AB_INT32: return "INT32";
    case AB_INT64: return "INT64";
    case AB_UINT8: return "UINT8";
    case AB_UINT16: return "UINT16";
    case AB_UINT32: return "UINT32";
    case AB_UINT64: return "UINT64";
    case AB_FLOAT16: return "FP16";
    case AB_BFLOAT16: return "BF16";
    case AB_FLOAT32: return "FP32";
    case AB_FLOAT64: return "FP64";
    default: return ab_dtype_name(dtype);
    }
}

ab_dtype ab_serve_integer_named(serve_span name) {
    static const ab_dtype integers[] = {AB_INT8,  AB_INT16,  AB_INT32,  AB_INT64,
                                        AB_UINT8, AB_UINT16, AB_UINT32, AB_UINT64};
    for (size_t i = 0; i < sizeof integers / sizeof *integers; i++) {
        if (ab_serve_span_is(name, ab_serve_datatype(integers[i])))
            return integers[i];
    }
    return AB_DTYPE_NONE;
}
