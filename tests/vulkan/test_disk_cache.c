// The file of compiled pipelines. A software driver keeps nothing in its cache, so this has a stand-in, whose
// data is a string.
#define _GNU_SOURCE
#include "testing.h"

#include <ftw.h>
#include <stdio.h>
#include <sys/stat.h>
#include <unistd.h>

#include "backends/vulkan/driver/disk_cache.h"

// NOLINTBEGIN(concurrency-mt-unsafe): this program has one thread

static char folder[64], compiled[64];

static VkResult create_cache(VkDevice device, const VkPipelineCacheCreateInfo *info,
                             const VkAllocationCallbacks *allocator, VkPipelineCache *cache) {
    (void)device, (void)allocator;
    snprintf(compiled, sizeof compiled, "%.*s", (int)info->initialDataSize,
             info->pInitialData ? (const char *)info->pInitialData : "");
    *cache = (VkPipelineCache)compiled;
    return strcmp(compiled, "refused") == 0 ? VK_ERROR_INITIALIZATION_FAILED : VK_SUCCESS;
}

static VkResult get_data(VkDevice device, VkPipelineCache cache, size_t *size, void *data) {
    (void)device;
    *size = strlen((const char *)cache);
    if (data)
        memcpy(data, cache, *size);
    return VK_SUCCESS;
}

static const ab_vulkan_driver_id radeon = {.vendor = 0x1002, .device = 0x73BF, .version = 1};

// Stands for one process, which must find `found`, and then has compiled `made`.
static ab_vulkan_disk_cache *run(ab_vulkan_driver_id driver, const char *found, const char *made) {
    static ab_vulkan_disk_cache kept;
    ab_vulkan vk = {.api = {.CreatePipelineCache = create_cache, .GetPipelineCacheData = get_data},
                    .chip.driver = driver};
    memset(&kept, 0, sizeof kept);
    assert_ok(ab_vulkan_disk_cache_init(&vk, &kept));
    assert_string_equal(compiled, found);
    snprintf(compiled, sizeof compiled, "%s", made);
    ab_vulkan_disk_cache_save(&vk, &kept);
    return &kept;
}

static struct stat status_of(const char *path) {
    struct stat status;
    require(stat(path, &status) == 0, "%s is missing", path);
    return status;
}

static void later_runs_find_what_earlier_ones_compiled(void **state) {
    (void)state;
    run(radeon, "", "gemm");
    const char *path = run(radeon, "gemm", "gemm and scan")->path;
    struct stat before = status_of(path);
    assert_non_null(strstr(path, AB_VERSION));
    assert_int_equal(before.st_mode & (S_IRWXG | S_IRWXO), 0);
    run(radeon, "gemm and scan", "gemm and scan");
    assert_int_equal(status_of(path).st_ino, before.st_ino); // it was not written again
}

static void each_device_has_a_file_and_a_new_driver_starts_afresh(void **state) {
    (void)state;
    ab_vulkan_driver_id other = radeon, updated = radeon, rebuilt = radeon;
    other.device++;
    rebuilt.version = ++updated.version;
    rebuilt.cache_uuid[VK_UUID_SIZE - 1]++;
    run(radeon, "", "first");
    run(other, "", "second");
    run(radeon, "first", "first");
    run(updated, "", "third");
    run(rebuilt, "", "fourth");
    run(rebuilt, "fourth", "fourth");
}

static void flip_a_bit(const char *path, long offset) {
    FILE *file = fopen(path, "r+b");
    assert_true(file && fseek(file, offset, SEEK_SET) == 0);
    int byte = fgetc(file);
    assert_true(fseek(file, offset, SEEK_SET) == 0 && fputc(byte ^ 1, file) != EOF && fclose(file) == 0);
}

static void a_damaged_file_never_reaches_the_driver_and_is_rebuilt(void **state) {
    (void)state;
    const char *path = run(radeon, "", "gemm")->path;
    for (off_t size = status_of(path).st_size, offset = 0; offset < size; offset++) {
        flip_a_bit(path, offset);
        run(radeon, "", "gemm");
        assert_int_equal(truncate(path, offset), 0);
        run(radeon, "", "gemm");
        run(radeon, "gemm", "gemm");
    }
    run(radeon, "gemm", "refused");
    run(radeon, "", "gemm");
    run(radeon, "gemm", "gemm");
}

static void a_folder_that_is_off_or_unusable_costs_only_the_cache(void **state) {
    (void)state;
    char under_a_file[sizeof((ab_vulkan_disk_cache){0}.path)];
    snprintf(under_a_file, sizeof under_a_file, "%s", run(radeon, "", "gemm")->path);
    const char *const folders[] = {"", under_a_file};
    for (size_t i = 0; i < AB_COUNT_OF(folders); i++) {
        setenv("ABREAST_CACHE_DIR", folders[i], true);
        run(radeon, "", "scan");
        run(radeon, "", "scan");
    }
    unsetenv("ABREAST_CACHE_DIR");
    run(radeon, "gemm", "gemm");
}

static int make_home(void **state) {
    (void)state;
    snprintf(folder, sizeof folder, "/tmp/abreast-home-XXXXXX");
    return !mkdtemp(folder) || setenv("HOME", folder, true) || unsetenv("XDG_CACHE_HOME") ||
           unsetenv("ABREAST_CACHE_DIR");
}

static int remove_entry(const char *path, const struct stat *status, int kind, struct FTW *place) {
    (void)status, (void)kind, (void)place;
    return remove(path);
}

static int remove_home(void **state) {
    (void)state;
    return nftw(folder, remove_entry, 4, FTW_DEPTH | FTW_PHYS);
}

// NOLINTEND(concurrency-mt-unsafe)

#define IN_A_NEW_HOME(test) cmocka_unit_test_setup_teardown(test, make_home, remove_home)

int main(void) {
    const struct CMUnitTest tests[] = {
        IN_A_NEW_HOME(later_runs_find_what_earlier_ones_compiled),
        IN_A_NEW_HOME(each_device_has_a_file_and_a_new_driver_starts_afresh),
        IN_A_NEW_HOME(a_damaged_file_never_reaches_the_driver_and_is_rebuilt),
        IN_A_NEW_HOME(a_folder_that_is_off_or_unusable_costs_only_the_cache),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
