// Another library shares the GPU's primary context. It synchronises the whole context, allocates, frees and
// copies on the legacy stream, all of which fail or do harm while anyone captures a stream, while a model
// meets new shapes.
#include <math.h>

#include "device/support.h"
#include "engine/models.h"
#include "os/system.h"

enum { CLIENTS = 4, SHAPES = 12, REPEATS = 4, WORDS = 4096 };

// Each returns 0 for success.
static struct {
    int (*get_device)(int *device, int ordinal);
    int (*retain_context)(void **context, int device);
    int (*release_context)(int device);
    int (*set_context)(void *context);
    int (*synchronize)(void);
    int (*alloc)(uint64_t *address, size_t size);
    int (*free)(uint64_t address);
    int (*upload)(uint64_t to, const void *from, size_t size);
    int (*download)(void *to, uint64_t from, size_t size);
} cuda;

static void load_symbol(const char *name, void *pointer) {
    char error[256];
    void *library = ab_library_open("libcuda.so.1", error, sizeof(error));
    require(library, "%s", error);
    void (*symbol)(void) = ab_library_symbol(library, name);
    require(symbol, "the driver has no %s", name);
    memcpy(pointer, &symbol, sizeof(symbol));
}

static void load_driver(void) {
    load_symbol("cuDeviceGet", &cuda.get_device);
    load_symbol("cuDevicePrimaryCtxRetain", &cuda.retain_context);
    load_symbol("cuDevicePrimaryCtxRelease_v2", &cuda.release_context);
    load_symbol("cuCtxSetCurrent", &cuda.set_context);
    load_symbol("cuCtxSynchronize", &cuda.synchronize);
    load_symbol("cuMemAlloc_v2", &cuda.alloc);
    load_symbol("cuMemFree_v2", &cuda.free);
    load_symbol("cuMemcpyHtoD_v2", &cuda.upload);
    load_symbol("cuMemcpyDtoH_v2", &cuda.download);
}

typedef struct house {
    ab_model *model, *reference;
    atomic_int neighbour_rounds, clients_done;
} house;

static void be_the_neighbour(house *shared) {
    int device;
    void *context;
    CHECK(!cuda.get_device(&device, 0) && !cuda.retain_context(&context, device) &&
          !cuda.set_context(context));
    while (shared->clients_done < CLIENTS) {
        int sent[WORDS], received[WORDS], round = shared->neighbour_rounds;
        for (int i = 0; i < WORDS; i++)
            sent[i] = round + i;
        uint64_t address;
        CHECK(!cuda.alloc(&address, sizeof(sent) << round % 10));
        CHECK(!cuda.upload(address, sent, sizeof(sent)));
        CHECK(!cuda.synchronize());
        CHECK(!cuda.download(received, address, sizeof(sent)));
        CHECK(!cuda.free(address));
        CHECK(memcmp(sent, received, sizeof(sent)) == 0);
        shared->neighbour_rounds++;
    }
    CHECK(!cuda.set_context(NULL) && !cuda.release_context(device));
}

static double relative_error(const ab_tensor *got, const ab_tensor *wanted) {
    CHECK(ab_tensor_bytes(got) == ab_tensor_bytes(wanted));
    const float *a = ab_tensor_data(got), *b = ab_tensor_data(wanted);
    double error = 0, norm = 0;
    for (size_t i = 0; i < ab_tensor_bytes(got) / sizeof(float); i++) {
        error += ((double)a[i] - b[i]) * ((double)a[i] - b[i]);
        norm += (double)b[i] * b[i];
    }
    return sqrt(error / norm);
}

// Each shape is new, and is repeated until it has become a graph.
static void be_a_client(house *shared, int index) {
    for (int shape = 0; shape < SHAPES; shape++) {
        int length = 1 + shape * CLIENTS + index, round = shared->neighbour_rounds;
        ab_tensor *x = make_input(shared->model, 1 + shape % 3, length, (uint64_t)length), *wanted = NULL;
        CHECK_OK(run_x(shared->reference, x, &wanted));
        for (int i = 0; i < REPEATS; i++) {
            ab_tensor *y = NULL;
            CHECK_OK(run_x(shared->model, x, &y));
            CHECK(relative_error(y, wanted) < 1e-4);
            ab_tensor_release(y);
        }
        release_tensors(x, wanted);
        EVENTUALLY(shared->neighbour_rounds > round); // so the two really take turns
    }
    shared->clients_done++;
}

static void live_together(int index, void *shared) {
    if (index == CLIENTS)
        be_the_neighbour(shared);
    else
        be_a_client(shared, index);
}

static void neither_side_breaks_the_other(void **state) {
    (void)state;
    load_driver();
    ab_device *gpu = open_real(DEFAULTS), *cpu;
    assert_ok(ab_device_open("cpu", NULL, &cpu));
    house shared = {.model = load_model(gpu, BLOCK, NULL), .reference = load_model(cpu, BLOCK, NULL)};
    run_threads(CLIENTS + 1, live_together, &shared);
    print_message("%d shapes beside %d of the neighbour's rounds\n", CLIENTS * SHAPES,
                  (int)shared.neighbour_rounds);
    assert_ok(ab_device_health(gpu));
    ab_model_release(shared.model);
    ab_model_release(shared.reference);
    ab_device_release(gpu);
    ab_device_release(cpu);
}

int main(int argc, char **argv) {
    const struct CMUnitTest tests[] = {UNTRACKED_TEST(neither_side_breaks_the_other)};
    return RUN_ON_BACKEND(tests, argc, argv);
}
