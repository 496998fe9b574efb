// Making and copying tensors.
#include "device/support.h"

static const ab_memory memories[] = {AB_MEMORY_HOST, AB_MEMORY_PINNED, AB_MEMORY_DEVICE};

static void a_tensor_tells_what_it_is(void **state) {
    (void)state;
    ab_device *device = open_real(DEFAULTS);
    for (size_t i = 0; i < AB_COUNT_OF(memories); i++) {
        const int64_t shape[] = {2, 3, 5};
        ab_tensor *tensor;
        assert_ok(ab_tensor_create_on(device, memories[i], AB_FLOAT16, 3, shape, &tensor));
        assert_int_equal(ab_tensor_dtype(tensor), AB_FLOAT16);
        assert_int_equal(ab_tensor_rank(tensor), 3);
        assert_memory_equal(ab_tensor_shape(tensor), shape, sizeof(shape));
        assert_int_equal(ab_tensor_bytes(tensor), 60);
        assert_int_equal(ab_tensor_memory(tensor), memories[i]);
        assert_non_null(ab_tensor_data(tensor));
        assert_int_equal((uintptr_t)ab_tensor_data(tensor) % 64, 0);
        ab_tensor_release(tensor);
    }
    ab_device_release(device);
}

static void bad_tensors_are_refused(void **state) {
    (void)state;
    ab_tensor *tensor;
    const int64_t one[] = {1}, negative[] = {2, -1}, vast[] = {1LL << 40, 1LL << 40};
    int32_t data[2];
    assert_fails(ab_tensor_create(AB_DTYPE_NONE, 1, one, &tensor), AB_INVALID_ARGUMENT, "element type");
    assert_fails(ab_tensor_create(AB_INT32, AB_MAX_RANK + 1, one, &tensor), AB_INVALID_ARGUMENT, "rank 9");
    assert_fails(ab_tensor_create(AB_INT32, 1, NULL, &tensor), AB_INVALID_ARGUMENT, "`shape`");
    assert_fails(ab_tensor_create(AB_INT32, 2, negative, &tensor), AB_INVALID_ARGUMENT, "[2, -1]");
    assert_fails(ab_tensor_create(AB_INT32, 2, vast, &tensor), AB_INVALID_ARGUMENT, "limit");
    assert_fails(ab_tensor_wrap(AB_INT32, 1, one, NULL, &tensor), AB_INVALID_ARGUMENT, "`data`");
    assert_fails(ab_tensor_wrap(AB_INT32, 1, one, (char *)data + 1, &tensor), AB_INVALID_ARGUMENT, "aligned");
    assert_fails(ab_tensor_create_on(NULL, AB_MEMORY_PINNED, AB_INT32, 1, one, &tensor), AB_INVALID_ARGUMENT,
                 "`device`");
    ab_device *device = open_real(DEFAULTS);
    assert_fails(ab_tensor_create_on(device, (ab_memory)7, AB_INT32, 1, one, &tensor), AB_INVALID_ARGUMENT,
                 "`memory`");
    assert_null(tensor);
    ab_device_release(device);
}

static void wrapping_copies_nothing(void **state) {
    (void)state;
    int32_t value = 7;
    ab_tensor *scalar, *vector = make_vector(NULL, AB_MEMORY_HOST, 1, 0);
    assert_ok(ab_tensor_wrap(AB_INT32, 0, NULL, &value, &scalar));
    assert_ptr_equal(ab_tensor_data(scalar), &value);
    assert_fails(ab_tensor_copy(scalar, vector), AB_INVALID_ARGUMENT, "int32 [] to int32 [1]");
    ab_tensor_release(scalar);
    ab_tensor_release(vector);
}

static void someone_elses_device_memory_can_be_wrapped(void **state) {
    (void)state;
    ab_device *device = open_real(DEFAULTS), *other = open_real(DEFAULTS);
    ab_stream stream = acquire(device), others_stream = acquire(other);
    ab_tensor *owner = make_vector(device, AB_MEMORY_DEVICE, 10, 5), *wrapped,
              *host = make_vector(NULL, AB_MEMORY_HOST, 9, 0);
    int32_t *second = (int32_t *)ab_tensor_data(owner) + 1;
    assert_fails(ab_tensor_wrap_on(NULL, AB_INT32, 0, NULL, second, &wrapped), AB_INVALID_ARGUMENT,
                 "`device`");
    assert_fails(ab_tensor_wrap_on(device, AB_INT64, 0, NULL, second, &wrapped), AB_INVALID_ARGUMENT,
                 "aligned");
    assert_ok(ab_tensor_wrap_on(device, AB_INT32, 1, &(int64_t){9}, second, &wrapped));
    assert_int_equal(ab_tensor_memory(wrapped), AB_MEMORY_DEVICE);
    assert_ptr_equal(ab_tensor_data(wrapped), second);

    assert_ok(ab_stream_copy(stream, wrapped, host));
    assert_ok(ab_stream_synchronize(stream, LONG_WAIT));
    assert_true(holds(host, 6));
    assert_fails(ab_stream_copy(others_stream, wrapped, host), AB_INVALID_ARGUMENT, "another device");
    assert_fails(ab_tensor_record_stream(wrapped, stream), AB_INVALID_ARGUMENT, "not the allocator's");

    assert_ok(ab_stream_release(stream));
    assert_ok(ab_stream_release(others_stream));
    ab_device_release(device);
    ab_device_release(other);
    ab_tensor_release(host);
    ab_tensor_release(owner);
    ab_tensor_release(wrapped); // the last to hold its device
}

// On `stream`, or if there is none, blocking.
static void copy_between_all_memories(ab_device *source, ab_device *target, ab_stream stream) {
    const int64_t counts[] = {0, 1, 100003};
    for (size_t i = 0; i < AB_COUNT_OF(counts) * 9; i++) {
        ab_tensor *from = make_vector(source, memories[i % 3], counts[i / 9], (int32_t)i);
        ab_tensor *to = make_vector(target, memories[i / 3 % 3], counts[i / 9], -1);
        assert_ok(stream.id ? ab_stream_copy(stream, from, to) : ab_tensor_copy(from, to));
        ab_tensor_release(from);
        if (stream.id)
            assert_ok(ab_stream_synchronize(stream, LONG_WAIT));
        assert_true(holds(to, (int32_t)i));
        ab_tensor_release(to);
    }
}

static void copies_go_between_all_memories(void **state) {
    (void)state;
    ab_device *devices[] = {open_real(DEFAULTS), open_faulty(DEFAULTS), open_faulty(DEFAULTS)};
    for (size_t i = 0; i < AB_COUNT_OF(devices); i++) {
        ab_stream stream = acquire(devices[i]);
        copy_between_all_memories(devices[i], devices[i], stream);
        copy_between_all_memories(devices[i], devices[i], (ab_stream){0});
        copy_between_all_memories(devices[i], devices[(i + 1) % AB_COUNT_OF(devices)], (ab_stream){0});
        assert_ok(ab_stream_release(stream));
    }
    for (size_t i = 0; i < AB_COUNT_OF(devices); i++)
        ab_device_release(devices[i]);
}

static void a_stream_refuses_another_devices_tensor(void **state) {
    (void)state;
    ab_device *device = open_real(DEFAULTS), *other = open_real(DEFAULTS);
    ab_stream stream = acquire(device);
    ab_tensor *host = make_vector(NULL, AB_MEMORY_HOST, 4, 0),
              *foreign = make_vector(other, AB_MEMORY_DEVICE, 4, 9);
    assert_fails(ab_stream_copy(stream, host, foreign), AB_INVALID_ARGUMENT, "another device");
    assert_fails(ab_tensor_record_stream(host, stream), AB_INVALID_ARGUMENT, "ordinary memory");

    ab_device_release(device); // in any order
    ab_device_release(other);
    assert_true(holds(foreign, 9));
    ab_tensor_release(foreign);
    ab_tensor_release(host);
    assert_ok(ab_stream_release(stream));
}

static void a_pending_copy_keeps_ordinary_memory(void **state) {
    (void)state;
    ab_device *device = open_faulty(DEFAULTS);
    ab_stream stream = acquire(device);
    ab_tensor *from = make_vector(NULL, AB_MEMORY_HOST, 1000, 5),
              *to = make_vector(device, AB_MEMORY_DEVICE, 1000, 0);
    faulty_hold_stream(stream);
    assert_ok(ab_stream_copy(stream, from, to));
    ab_tensor_release(from);
    ab_tensor_release(make_vector(NULL, AB_MEMORY_HOST, 1000, 77)); // it would take the same memory
    assert_true(holds(to, 0));
    faulty_resume(device);
    assert_ok(ab_stream_synchronize(stream, LONG_WAIT));
    assert_true(holds(to, 5));
    ab_tensor_release(to);
    assert_ok(ab_stream_release(stream));
    ab_device_release(device);
}

int main(int argc, char **argv) {
    const struct CMUnitTest tests[] = {
        LEAKLESS_TEST(a_tensor_tells_what_it_is),
        LEAKLESS_TEST(bad_tensors_are_refused),
        LEAKLESS_TEST(wrapping_copies_nothing),
        LEAKLESS_TEST(someone_elses_device_memory_can_be_wrapped),
        LEAKLESS_TEST(copies_go_between_all_memories),
        LEAKLESS_TEST(a_stream_refuses_another_devices_tensor),
        LEAKLESS_TEST(a_pending_copy_keeps_ordinary_memory),
    };
    return RUN_ON_BACKEND(tests, argc, argv);
}
