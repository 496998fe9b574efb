// A build without the CUDA back end says so.
#include "device/backend.h"
#include "testing.h"

static void opening_gives_the_cause_and_the_remedy(void **state) {
    (void)state;
    ab_driver_info info;
    ab_driver *driver = NULL;
    assert_fails(ab_cuda_backend.open(0, 0, &info, &driver), AB_UNAVAILABLE,
                 "no CUDA back end. Build it again");
}

int main(void) {
    const struct CMUnitTest tests[] = {cmocka_unit_test(opening_gives_the_cause_and_the_remedy)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
