// Constants from TensorProto messages, whose elements lie in the file, in typed fields or in another file.
#include <inttypes.h>
#include <limits.h>
#include <string.h>

#include "base/alloc.h"
#include "base/checked.h"
#include "base/interrupt.h"
#include "onnx/importer.h"

// Field numbers.
enum {
    DIMS = 1,
    DATA_TYPE = 2,
    SEGMENT = 3,
    FLOAT_DATA = 4,
    INT32_DATA = 5,
    STRING_DATA = 6,
    INT64_DATA = 7,
    RAW_DATA = 9,
    DOUBLE_DATA = 10,
    UINT64_DATA = 11,
    EXTERNAL_DATA = 13,
    DATA_LOCATION = 14,
};

typedef struct tensor {
    ab_wire message;
    int64_t element_type;
    int rank;
    int64_t dims[AB_MAX_RANK];
    bool external;
    ab_bytes raw;                      // NULL data if absent, here and below
    ab_bytes location, offset, length; // of external data
} tensor;

ab_dtype ab_import_dtype(ab_importer *importer, int64_t element_type) {
    static const char *const others[] = {[0] = "undefined",   [8] = "string",
                                         [14] = "complex64",  [15] = "complex128",
                                         [17] = "float8e4m3", [18] = "float8e4m3fnuz",
                                         [19] = "float8e5m2", [20] = "float8e5m2fnuz",
                                         [21] = "uint4",      [22] = "int4",
                                         [23] = "float4e2m1", [24] = "float8e8m0",
                                         [25] = "uint2",      [26] = "int2"};
    if (element_type < 0 || element_type >= (int64_t)AB_COUNT_OF(others))
        ab_build_fail(&importer->builder, AB_UNSUPPORTED, "element type %" PRId64 " is not supported",
                      element_type);
    else if (others[element_type])
        ab_build_fail(&importer->builder, AB_UNSUPPORTED, "element type %s is not supported",
                      others[element_type]);
    else
        return (ab_dtype)element_type;
    return AB_DTYPE_NONE;
}

static bool spells(ab_bytes bytes, const char *word) {
    return bytes.size == strlen(word) && memcmp(bytes.data, word, bytes.size) == 0;
}

static void read_external_entry(ab_wire entry, tensor *source) {
    enum { KEY = 1, VALUE = 2 };
    ab_bytes key = {0}, value = {entry.rest.data, 0};
    for (ab_field field; ab_wire_next(&entry, &field);)
        if (field.number == KEY || field.number == VALUE)
            *(field.number == KEY ? &key : &value) = ab_field_contents(&entry, &field).rest;
    if (spells(key, "location"))
        source->location = value;
    else if (spells(key, "offset"))
        source->offset = value;
    else if (spells(key, "length"))
        source->length = value;
}

static ab_status read_header(ab_wire wire, tensor *source) {
    *source = (tensor){.message = wire};
    ab_repeated dims = {wire, DIMS, AB_WIRE_VARINT, {0}};
    for (uint64_t dim; ab_repeated_next(&dims, &dim);) {
        if (source->rank == AB_MAX_RANK)
            return AB_FAIL(AB_UNSUPPORTED, "its rank is past the limit of %d", AB_MAX_RANK);
        source->dims[source->rank++] = (int64_t)dim;
    }
    for (ab_field field; ab_wire_next(&wire, &field);) {
        switch (field.number) {
        case DATA_TYPE: source->element_type = ab_field_integer(&wire, &field); break;
        case RAW_DATA: source->raw = ab_field_contents(&wire, &field).rest; break;
        case DATA_LOCATION: source->external = ab_field_integer(&wire, &field) != 0; break;
        case EXTERNAL_DATA: read_external_entry(ab_field_contents(&wire, &field), source); break;
        case SEGMENT: return AB_FAIL(AB_UNSUPPORTED, "tensors in segments are not supported");
        default: break;
        }
    }
    return *wire.damaged ? AB_FAIL(AB_INVALID_MODEL, "the tensor is damaged") : AB_OK;
}

static ab_repeated typed_field(ab_wire message, ab_dtype dtype) {
    switch (dtype) {
    case AB_FLOAT32: return (ab_repeated){message, FLOAT_DATA, AB_WIRE_FIXED32, {0}};
    case AB_FLOAT64: return (ab_repeated){message, DOUBLE_DATA, AB_WIRE_FIXED64, {0}};
    case AB_INT64: return (ab_repeated){message, INT64_DATA, AB_WIRE_VARINT, {0}};
    case AB_UINT32:
    case AB_UINT64: return (ab_repeated){message, UINT64_DATA, AB_WIRE_VARINT, {0}};
    default: return (ab_repeated){message, INT32_DATA, AB_WIRE_VARINT, {0}}; // half types as their bits
    }
}

static ab_status read_typed(ab_graph *graph, const tensor *source, ab_dtype dtype, ab_bytes *elements) {
    ab_repeated numbers = typed_field(source->message, dtype);
    size_t count = ab_repeated_count(numbers), size = ab_dtype_size(dtype);
    if (*source->message.damaged)
        return AB_FAIL(AB_INVALID_MODEL, "the tensor is damaged");
    // Floats packed in one field are dense already.
    ab_wire wire = source->message;
    for (ab_field field; numbers.type != AB_WIRE_VARINT && ab_wire_next(&wire, &field);) {
        if (field.number == numbers.number && field.bytes.size == count * size) {
            *elements = field.bytes;
            return AB_OK;
        }
    }
    uint8_t *next = ab_arena_alloc(&graph->constants, count, size);
    if (!next)
        return AB_FAIL_NO_MEMORY();
    *elements = (ab_bytes){next, count * size};
    for (uint64_t bits; ab_repeated_next(&numbers, &bits); next += size) {
        bits = dtype == AB_BOOL ? bits != 0 : bits;
        memcpy(next, &bits, size);
    }
    return AB_OK;
}

// This checks the name alone. Where its links lead is checked when the file is opened.
static bool stays_in_folder(ab_bytes location) {
    if (location.size == 0 || location.data[0] == '/' || memchr(location.data, 0, location.size))
        return false;
    for (size_t start = 0, end = 0; end <= location.size; end++) {
        if (end < location.size && location.data[end] != '/')
            continue;
        if (spells((ab_bytes){location.data + start, end - start}, ".."))
            return false;
        start = end + 1;
    }
    return true;
}

static ab_status open_external(ab_importer *importer, ab_bytes location, const ab_mapping **result) {
    *result = ab_map_get(&importer->external_files, location.data, location.size);
    if (*result)
        return AB_OK;
    const char *last_slash = strrchr(importer->path, '/');
    size_t folder = last_slash ? (size_t)(last_slash + 1 - importer->path) : 0;
    char *path = ab_arena_alloc(&importer->scratch, folder + location.size + 1, 1);
    ab_mapping *file = AB_ARENA_NEW(&importer->scratch, ab_mapping, 1);
    if (!path || !file)
        return AB_FAIL_NO_MEMORY();
    memcpy(path, importer->path, folder);
    memcpy(path + folder, location.data, location.size);
    AB_TRY(ab_import_map_file(importer->builder.graph, path, importer->path, file));
    const char *pointer = ab_onnx_identify_lfs_pointer((ab_bytes){file->data, file->size});
    if (pointer)
        return AB_FAIL(AB_INVALID_MODEL, "%s", pointer);
    *result = file;
    return ab_map_put(&importer->external_files, location.data, location.size, file);
}

// Leaves `value` as it is if the text is absent.
static bool read_decimal(ab_bytes text, size_t *value) {
    if (!text.data)
        return true;
    *value = 0;
    for (size_t i = 0; i < text.size; i++)
        if (text.data[i] < '0' || text.data[i] > '9' || !AB_CHECKED_MUL(*value, 10, value) ||
            !AB_CHECKED_ADD(*value, text.data[i] - '0', value))
            return false;
    return text.size > 0;
}

static ab_status read_external(ab_importer *importer, const tensor *source, ab_bytes *elements) {
    if (!source->location.data || !stays_in_folder(source->location))
        return AB_FAIL(AB_INVALID_MODEL, "the location must be a relative path inside the model's folder");
    if (!importer->path)
        return AB_FAIL(AB_UNSUPPORTED,
                       "a model with external data must be loaded from its path, not from memory");
    const ab_mapping *file = NULL;
    AB_TRY(open_external(importer, source->location, &file));
    size_t offset = 0;
    bool valid = read_decimal(source->offset, &offset);
    size_t length = offset <= file->size ? file->size - offset : 0;
    if (!valid || !read_decimal(source->length, &length))
        return AB_FAIL(AB_INVALID_MODEL, "the offset or length is not a valid number");
    if (offset > file->size || length > file->size - offset)
        return AB_FAIL(AB_INVALID_MODEL,
                       "%zu bytes at offset %zu are past the end of the file, which has %zu; "
                       "it may be truncated",
                       length, offset, file->size);
    *elements = (ab_bytes){length > 0 ? (const uint8_t *)file->data + offset : NULL, length};
    return AB_OK;
}

static ab_status read_elements(ab_importer *importer, const tensor *source, ab_dtype dtype,
                               ab_bytes *elements) {
    AB_TRY(ab_interrupt_poll());
    size_t bytes;
    if (!ab_dense_bytes(dtype, source->rank, source->dims, &bytes))
        return AB_FAIL(AB_INVALID_MODEL, "the sizes %s are negative or too large",
                       ab_shape_text(source->rank, source->dims).text);
    *elements = source->raw;
    if (source->external) {
        ab_status status = read_external(importer, source, elements);
        if (status != AB_OK)
            return AB_FAIL_WITHIN(status, "external data \"%.*s\"",
                                  (int)ab_min((int64_t)source->location.size, 256),
                                  source->location.data ? (const char *)source->location.data : "");
    } else if (source->raw.size == 0) {
        AB_TRY(read_typed(importer->builder.graph, source, dtype, elements));
    }
    if (elements->size != bytes)
        return AB_FAIL(AB_INVALID_MODEL, "%s%s takes %zu bytes, but the tensor has %zu", ab_dtype_name(dtype),
                       ab_shape_text(source->rank, source->dims).text, bytes, elements->size);
    return AB_OK;
}

ab_value *ab_import_tensor(ab_importer *importer, ab_bytes message) {
    ab_builder *builder = &importer->builder;
    bool damaged = false;
    tensor source = {0};
    ab_bytes elements = {0};
    if (!ab_build_ok(builder) || !ab_build_check(builder, read_header((ab_wire){message, &damaged}, &source)))
        return NULL;
    ab_dtype dtype = ab_import_dtype(importer, source.element_type);
    if (!ab_build_ok(builder) || !ab_build_check(builder, read_elements(importer, &source, dtype, &elements)))
        return NULL;
    return ab_build_constant(builder, dtype, source.rank, source.dims, elements.data);
}

static ab_value *read_strings(ab_importer *importer, const tensor *source) {
    ab_builder *builder = &importer->builder;
    ab_wire wire = source->message;
    size_t count = 0, wanted;
    const char **strings = ab_import_alloc(importer, ab_wire_count(wire, STRING_DATA), sizeof(char *));
    for (ab_field field; strings && ab_build_ok(builder) && ab_wire_next(&wire, &field);) {
        if (field.number != STRING_DATA)
            continue;
        ab_bytes text = ab_field_contents(&wire, &field).rest;
        if (!(strings[count++] = ab_arena_string(&importer->scratch, (const char *)text.data, text.size)))
            builder->status = AB_FAIL_NO_MEMORY();
    }
    if (*wire.damaged || !ab_dense_bytes(AB_UINT8, source->rank, source->dims, &wanted) || count != wanted)
        return ab_build_fail(builder, AB_INVALID_MODEL, "a tensor of shape %s has %zu strings",
                             ab_shape_text(source->rank, source->dims).text, count);
    const ab_labelled *flat = ab_import_labelled(ab_import_strings(importer, strings, count));
    if (!flat)
        return NULL;
    ab_value *indices = ab_build_constant(builder, AB_INT64, source->rank, source->dims, flat->tensor->data);
    return ab_import_label(importer, indices, flat->labels);
}

ab_value *ab_import_tensor_or_strings(ab_importer *importer, ab_bytes message) {
    ab_builder *builder = &importer->builder;
    bool damaged = false;
    tensor source = {0};
    if (!ab_build_ok(builder) || !ab_build_check(builder, read_header((ab_wire){message, &damaged}, &source)))
        return NULL;
    return source.element_type == AB_ONNX_STRING ? read_strings(importer, &source)
                                                 : ab_import_tensor(importer, message);
}

// Elements that share a byte lie in it from the low bits up.
ab_small_tensor ab_import_small_tensor(ab_importer *importer, ab_bytes message) {
    ab_builder *builder = &importer->builder;
    bool damaged = false;
    tensor source = {0};
    size_t count;
    bool is_read =
        ab_build_ok(builder) && ab_build_check(builder, read_header((ab_wire){message, &damaged}, &source));
    const ab_small_type *type = is_read ? ab_small_type_of(source.element_type) : NULL;
    if (!type)
        return (ab_small_tensor){0};
    if (!ab_dense_bytes(AB_INT8, source.rank, source.dims, &count))
        return (ab_small_tensor){ab_build_fail(builder, AB_INVALID_MODEL,
                                               "the sizes %s are negative or too large",
                                               ab_shape_text(source.rank, source.dims).text),
                                 NULL};
    tensor packed = source;
    packed.rank = 1;
    packed.dims[0] = (int64_t)((count * (size_t)type->bits + CHAR_BIT - 1) / CHAR_BIT);
    ab_bytes bytes = {0};
    if (!ab_build_check(builder, read_elements(importer, &packed, AB_UINT8, &bytes)))
        return (ab_small_tensor){0};
    ab_dtype dtype = ab_small_type_holder(type);
    void *elements = ab_arena_alloc(&builder->graph->constants, count, ab_dtype_size(dtype));
    if (!elements)
        return (ab_small_tensor){ab_build_fail(builder, AB_OUT_OF_MEMORY, "out of host memory"), NULL};
    ab_small_type_widen(type, bytes.data, count, elements);
    return (ab_small_tensor){ab_build_constant(builder, dtype, source.rank, source.dims, elements), type};
}
