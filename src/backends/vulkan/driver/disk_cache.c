// Drivers check little of the data that they are given, and some crash on data that is cut short or is of
// their own earlier version. So the file has a header of its own, and only data that matches it reaches the
// driver.
#include "backends/vulkan/driver/disk_cache.h"

#include <stdio.h>
#include <string.h>

#include "base/map.h"
#include "os/file.h"
#include "os/system.h"

enum { MOST_BYTES = 256 << 20 }; // all of the pipelines take a few megabytes

typedef struct header {
    uint64_t driver_hash, data_hash;
} header;

static header header_of(const ab_vulkan *vk, const void *data, size_t size) {
    return (header){ab_hash(&vk->chip.driver, sizeof vk->chip.driver), ab_hash(data, size)};
}

static bool is_sound(const ab_vulkan *vk, ab_mapping file) {
    if (file.size <= sizeof(header) || file.size - sizeof(header) > MOST_BYTES)
        return false;
    header wanted = header_of(vk, (const header *)file.data + 1, file.size - sizeof(header));
    return memcmp(file.data, &wanted, sizeof wanted) == 0;
}

static size_t size_of_data(ab_vulkan *vk, VkPipelineCache cache) {
    size_t size = 0;
    return vk->api.GetPipelineCacheData(vk->device, cache, &size, NULL) == VK_SUCCESS ? size : 0;
}

static ab_status create(ab_vulkan *vk, const void *data, size_t size, VkPipelineCache *cache) {
    VkPipelineCacheCreateInfo info = {
        .sType = VK_STRUCTURE_TYPE_PIPELINE_CACHE_CREATE_INFO, .initialDataSize = size, .pInitialData = data};
    return AB_VULKAN_CREATE(vk, PipelineCache, &info, cache);
}

static bool load(ab_vulkan *vk, ab_vulkan_disk_cache *self) {
    ab_mapping file;
    if (!self->path[0] || ab_mapping_open(self->path, &file) != 0)
        return false;
    bool loaded = is_sound(vk, file) && create(vk, (const header *)file.data + 1, file.size - sizeof(header),
                                               &self->cache) == AB_OK;
    ab_mapping_close(&file);
    return loaded;
}

ab_status ab_vulkan_disk_cache_init(ab_vulkan *vk, ab_vulkan_disk_cache *self) {
    char name[64];
    snprintf(name, sizeof name, "vulkan-%s-%04x-%04x.pipelines", AB_VERSION, vk->chip.driver.vendor,
             vk->chip.driver.device);
    if (!ab_cache_path(name, self->path, sizeof self->path))
        self->path[0] = 0;
    if (!load(vk, self))
        AB_TRY(create(vk, NULL, 0, &self->cache));
    atomic_init(&self->known_bytes, size_of_data(vk, self->cache));
    return AB_OK;
}

void ab_vulkan_disk_cache_deinit(ab_vulkan *vk, ab_vulkan_disk_cache *self) {
    vk->api.DestroyPipelineCache(vk->device, self->cache, NULL);
}

// If another thread adds to the cache meanwhile, the data no longer fits, and that thread saves it instead.
void ab_vulkan_disk_cache_save(ab_vulkan *vk, ab_vulkan_disk_cache *self) {
    size_t size = self->path[0] ? size_of_data(vk, self->cache) : 0;
    if (size == 0 || size > MOST_BYTES ||
        atomic_exchange_explicit(&self->known_bytes, size, memory_order_relaxed) == size)
        return;
    header *file = ab_alloc(1, sizeof *file + size);
    if (file && vk->api.GetPipelineCacheData(vk->device, self->cache, &size, file + 1) == VK_SUCCESS) {
        *file = header_of(vk, file + 1, size);
        ab_file_replace(self->path, file, sizeof *file + size);
    }
    ab_free(file);
}
