#include "device/chosen_backend.h"

#include <abreast/abreast.h>
#include <stdio.h>
#include <stdlib.h>

#include "testing.h"

const char *backend_name = "cpu";

static int open_chosen(int argc, char **argv, ab_device **device) {
    if (argc > 1)
        backend_name = argv[1];
    if (argc > 2)
        cmocka_set_test_filter(argv[2]);
    ab_status status = ab_device_open(backend_name, NULL, device);
    if (status == AB_OK)
        return 0;
    fprintf(stderr, "%s: %s\n", status == AB_UNAVAILABLE ? "skipped" : "failed", ab_error_message());
    return status == AB_UNAVAILABLE ? EXIT_SKIPPED : EXIT_FAILURE;
}

int choose_backend(int argc, char **argv) {
    ab_device *device;
    int refusal = open_chosen(argc, argv, &device);
    ab_device_release(device);
    return refusal;
}

int run_on_backend(const struct CMUnitTest *tests, size_t count, int argc, char **argv) {
    ab_device *device;
    int refusal = open_chosen(argc, argv, &device);
    if (refusal)
        return refusal;
    int failures = _cmocka_run_group_tests(backend_name, tests, count, NULL, NULL);
    ab_device_release(device);
    return failures ? EXIT_FAILURE : EXIT_SUCCESS;
}
