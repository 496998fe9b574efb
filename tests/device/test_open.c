// Opening devices by name. A stand-in takes the CUDA back end's place, so that this runs alike everywhere.
#include "device/support.h"
#include "os/nvidia.h"

static atomic_int gpu_attempts, gpu_opens;
static int working_gpu = -1;

// This stands in for the search of the machine.
bool ab_nvidia_gpu_visible(const char *root) {
    (void)root;
    return true;
}

static ab_status open_gpu(int ordinal, int threads, ab_driver_info *info, ab_driver **driver) {
    gpu_attempts++;
    if (ordinal != working_gpu)
        return AB_FAIL(AB_UNAVAILABLE, "no GPU %d. Plug one in.", ordinal);
    gpu_opens++;
    return ab_cpu_backend.open(0, threads, info, driver);
}

static void close_gpu(ab_driver *driver) {
    ab_cpu_backend.close(driver);
}

const ab_backend ab_cuda_backend = {.name = "cuda", .open = open_gpu, .close = close_gpu};

static void opens_as(const char *name, const char *expected) {
    ab_device *device;
    assert_ok(ab_device_open(name, NULL, &device));
    assert_string_equal(ab_device_name(device), expected);
    assert_true(strlen(ab_device_description(device)) > 0);
    ab_device_release(device);
}

static void the_cpu_never_starts_cuda(void **state) {
    (void)state;
    gpu_attempts = 0;
    opens_as("cpu", "cpu");
    assert_string_equal(ab_backend_name(0), "cuda");
    assert_string_equal(ab_backend_name(1), "cpu");
    assert_string_equal(ab_backend_name(2), "vulkan");
    assert_null(ab_backend_name(3));
    assert_int_equal(gpu_attempts, 0);
}

static void auto_takes_the_first_that_works(void **state) {
    (void)state;
    working_gpu = 1;
    opens_as(NULL, "cuda:1");
    opens_as("cuda:1", "cuda:1");
    working_gpu = 0;
    opens_as("cuda", "cuda:0");
    opens_as("cpu", "cpu");
    assert_null(ab_device_fallback_reason());
    working_gpu = -1;
    opens_as("auto", "cpu");
    assert_string_equal(ab_device_fallback_reason(), "no GPU 0. Plug one in.");
}

static void a_missing_device_is_an_error(void **state) {
    (void)state;
    working_gpu = 0;
    ab_device *device;
    assert_fails(ab_device_open("cuda:3", NULL, &device), AB_UNAVAILABLE,
                 "\"cuda:3\": no GPU 3. Plug one in.");
    assert_null(device);
}

static void a_list_opens_a_group_of_the_shared_devices(void **state) {
    (void)state;
    ab_device *cpu, *group, *again;
    assert_ok(ab_device_open("cpu", NULL, &cpu));
    assert_true(ab_device_member(cpu, 0) == cpu && !ab_device_member(cpu, 1));
    assert_ok(ab_device_open("cpu,  cpu", NULL, &group));
    assert_ok(ab_device_open("cpu,cpu", NULL, &again));
    assert_string_equal(ab_device_name(group), "cpu,cpu");
    assert_memory_equal(ab_device_description(group), "2 x ", 4);
    ab_device *second = ab_device_member(group, 1);
    assert_true(ab_device_member(group, 0) == cpu && second != cpu && !ab_device_member(group, 2));
    assert_ptr_equal(ab_device_member(again, 1), second);
    ab_device_release(again);

    assert_ok(ab_device_open("cpu,cpu", &(ab_device_options){.size = sizeof(ab_device_options), .lanes = 3},
                             &again));
    for (size_t i = 0; i < 2; i++)
        assert_int_equal(ab_device_member(again, i)->lane_count, 3);
    ab_device_release(again);

    ab_stream stream;
    ab_tensor *tensor;
    float element = 0;
    assert_fails(ab_stream_acquire(group, AB_STREAM_NORMAL, 0, &stream), AB_INVALID_ARGUMENT,
                 "pick a member");
    assert_fails(ab_stream_default(group, &stream), AB_INVALID_ARGUMENT, "pick a member");
    assert_fails(ab_stream_current(group, 0, &stream), AB_INVALID_ARGUMENT, "pick a member");
    assert_fails(ab_tensor_create_on(group, AB_MEMORY_DEVICE, AB_FLOAT32, 0, NULL, &tensor),
                 AB_INVALID_ARGUMENT, "pick a member");
    assert_fails(ab_tensor_wrap_on(group, AB_FLOAT32, 0, NULL, &element, &tensor), AB_INVALID_ARGUMENT,
                 "pick a member");
    assert_ok(ab_device_close(group, LONG_WAIT));
    ab_device_release(cpu);
}

static void bad_lists_are_refused(void **state) {
    (void)state;
    char longest[4 * (AB_MAX_MEMBERS + 1)];
    for (size_t i = 0; i < sizeof longest; i++)
        longest[i] = "cpu,"[i % 4];
    longest[sizeof longest - 1] = '\0';
    const char *const lists[][2] = {
        {"cpu,cuda:0", "has cpu and cuda"},
        {"cpu,", "entry 2 of the list of devices is empty"},
        {",cpu", "entry 1 of"},
        {"cpu, ,cpu", "entry 2 of"},
        {"auto,cpu", "\"auto\" cannot be in a list"},
        {"cuda:0,1", "unknown device \"1\""},
        {"cuda:,cuda:1", "unknown device \"cuda:\""},
        {longest, "at most 64"},
    };
    ab_device *device;
    for (size_t i = 0; i < AB_COUNT_OF(lists); i++)
        assert_fails(ab_device_open(lists[i][0], NULL, &device), AB_INVALID_ARGUMENT, lists[i][1]);
    assert_fails(ab_device_open("cuda:9998,cuda:9999", NULL, &device), AB_UNAVAILABLE, "entry 1");
    assert_ok(ab_device_open(longest + 4, NULL, &device));
    assert_non_null(ab_device_member(device, AB_MAX_MEMBERS - 1));
    ab_device_release(device);
}

static void bad_names_and_options_are_refused(void **state) {
    (void)state;
    ab_device *device;
    const char *names[] = {"",      "gpu",     "CPU",     "cpu:0",           "cudax",
                           "cuda:", "cuda:-1", "cuda:1x", "cuda:99999999999"};
    for (size_t i = 0; i < AB_COUNT_OF(names); i++)
        assert_fails(ab_device_open(names[i], NULL, &device), AB_INVALID_ARGUMENT, "unknown device");
    assert_fails(ab_device_open("cpu", NULL, NULL), AB_INVALID_ARGUMENT, "`device`");

    const size_t size = sizeof(ab_device_options);
    const struct {
        ab_device_options options;
        const char *named;
    } cases[] = {{{size, .threads = -1}, "`threads`"},
                 {{size, .lanes = 1 << 20}, "`lanes`"},
                 {{size, .streams = 1025}, "`streams`"},
                 {{size, .reserved = 1}, "`reserved`"}};
    for (size_t i = 0; i < AB_COUNT_OF(cases); i++)
        assert_fails(ab_device_open("auto", &cases[i].options, &device), AB_INVALID_ARGUMENT, cases[i].named);
}

enum { OPENERS = 16 };

static void open_shared(int index, void *devices) {
    CHECK_OK(ab_device_open("cuda", NULL, (ab_device **)devices + index));
}

static void default_options_share_one_instance(void **state) {
    (void)state;
    working_gpu = 0;
    gpu_opens = 0;
    ab_device *devices[OPENERS], *own;
    run_threads(OPENERS, open_shared, devices);
    assert_int_equal(gpu_opens, 1);

    ab_device_options options = AB_DEVICE_OPTIONS_INIT;
    options.lanes = 5;
    assert_ok(ab_device_open("cuda", &options, &own));
    assert_ptr_not_equal(own, devices[0]);
    assert_int_equal(own->info.lanes, 5);
    ab_device_release(own);

    for (int i = 0; i < OPENERS; i++) {
        assert_ptr_equal(devices[i], devices[0]);
        ab_device_release(devices[i]);
    }
    opens_as("cuda", "cuda:0");
    assert_int_equal(gpu_opens, 3); // the shared one had closed
}

static void open_and_release(int index, void *context) {
    (void)index, (void)context;
    for (int i = 0; i < 100; i++) {
        ab_device *device;
        CHECK_OK(ab_device_open("cpu", NULL, &device));
        CHECK_OK(ab_device_health(device));
        ab_device_release(device);
    }
}

static void opening_races_with_the_last_release(void **state) {
    (void)state;
    run_threads(4, open_and_release, NULL);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        LEAKLESS_TEST(the_cpu_never_starts_cuda),
        LEAKLESS_TEST(auto_takes_the_first_that_works),
        LEAKLESS_TEST(a_missing_device_is_an_error),
        LEAKLESS_TEST(bad_names_and_options_are_refused),
        LEAKLESS_TEST(a_list_opens_a_group_of_the_shared_devices),
        LEAKLESS_TEST(bad_lists_are_refused),
        LEAKLESS_TEST(default_options_share_one_instance),
        LEAKLESS_TEST(opening_races_with_the_last_release),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
