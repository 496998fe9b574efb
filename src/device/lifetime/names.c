#include "device/lifetime/names.h"

#include <string.h>

#include "base/checked.h"

enum { MAX_ORDINAL = 9999, LONGEST_QUOTED = 64 };

const ab_backend *const ab_backends[AB_BACKEND_COUNT] = {&ab_cuda_backend, &ab_cpu_backend,
                                                         &ab_vulkan_backend};

const char *ab_backend_name(size_t index) {
    return index < AB_BACKEND_COUNT ? ab_backends[index]->name : NULL;
}

// Reads what follows a back end's name: nothing, or a colon and a number.
static bool parse_ordinal(const char *suffix, const char *end, int *ordinal) {
    *ordinal = 0;
    if (suffix == end)
        return true;
    if (*suffix != ':' || suffix + 1 == end)
        return false;
    for (const char *digit = suffix + 1; digit < end; digit++) {
        if (*digit < '0' || *digit > '9' || *ordinal > MAX_ORDINAL / 10)
            return false;
        *ordinal = *ordinal * 10 + (*digit - '0');
    }
    return true;
}

static ab_status parse_name(const char *name, size_t length, ab_device_id *id) {
    for (*id = (ab_device_id){0}; id->backend < AB_BACKEND_COUNT; id->backend++) {
        const ab_backend *backend = ab_backends[id->backend];
        size_t prefix = strlen(backend->name);
        if (strncmp(name, backend->name, prefix) == 0 &&
            (backend == &ab_cpu_backend ? length == prefix
                                        : parse_ordinal(name + prefix, name + length, &id->ordinal)))
            return AB_OK;
    }
    return AB_FAIL(
        AB_INVALID_ARGUMENT,
        "unknown device \"%.*s\": use \"auto\", \"cpu\", \"cuda\", \"cuda:N\", \"vulkan\" or \"vulkan:N\"",
        (int)ab_min((int64_t)length, LONGEST_QUOTED), name);
}

// Reads the entry of a list that comes after `count` others.
static ab_status parse_entry(const char *name, size_t length, ab_device_id *ids, size_t count) {
    if (count == AB_MAX_MEMBERS)
        return AB_FAIL(AB_INVALID_ARGUMENT, "a list of devices may have at most %d entries", AB_MAX_MEMBERS);
    if (length == 0)
        return AB_FAIL(AB_INVALID_ARGUMENT, "entry %zu of the list of devices is empty", count + 1);
    if (length == strlen("auto") && strncmp(name, "auto", length) == 0)
        return AB_FAIL(AB_INVALID_ARGUMENT,
                       "\"auto\" cannot be in a list of devices: name each one, as in \"cuda:0,cuda:1\"");
    ab_device_id *id = &ids[count];
    AB_TRY(parse_name(name, length, id));
    if (id->backend != ids[0].backend)
        return AB_FAIL(AB_INVALID_ARGUMENT, "a list of devices must keep to one back end, but has %s and %s",
                       ab_backend_name(ids[0].backend), ab_backend_name(id->backend));
    for (size_t i = 0; i < count; i++)
        id->repetition += ids[i].ordinal == id->ordinal;
    return AB_OK;
}

ab_status ab_parse_device_names(const char *names, ab_device_id ids[AB_MAX_MEMBERS], size_t *count) {
    *count = 1;
    if (!strchr(names, ','))
        return parse_name(names, strlen(names), ids);
    for (const char *entry = names;; ++*count) {
        size_t length = strcspn(entry, ",");
        AB_TRY(parse_entry(entry, length, ids, *count - 1));
        if (entry[length] == '\0')
            return AB_OK;
        entry += length + 1;
        entry += strspn(entry, " ");
    }
}
