#include "backends/vulkan/driver/memory.h"

#include <assert.h>
#include <string.h>

#include "base/checked.h"
#include "base/copy_on_fork.h"
#include "os/system.h"

// A pinned buffer's handle is its address. Device buffers' handles start where no address can be, so that a
// program which mistakes one for a pointer crashes at once.
#define FIRST_DEVICE_HANDLE ((uint64_t)1 << 55)
#define HOSTS_OWN VK_EXTERNAL_MEMORY_HANDLE_TYPE_HOST_ALLOCATION_BIT_EXT

enum {
    MAPPABLE = VK_MEMORY_PROPERTY_HOST_VISIBLE_BIT | VK_MEMORY_PROPERTY_HOST_COHERENT_BIT,
    CACHED = VK_MEMORY_PROPERTY_HOST_CACHED_BIT,
    LOCAL = VK_MEMORY_PROPERTY_DEVICE_LOCAL_BIT,
};

typedef struct ab_vulkan_buffer {
    uint64_t handle;
    VkDeviceMemory memory;
    ab_vulkan_location start;
    size_t imported_bytes; // if the library allocated the pages and the driver imported them; else 0
} entry;

void ab_vulkan_buffers_init(ab_vulkan_buffers *buffers) {
    // Two devices must not share handles, or one would take the other's memory for its own.
    static _Atomic(uint64_t) opened; // relaxed: they need only differ
    uint64_t turn = atomic_fetch_add_explicit(&opened, 1, memory_order_relaxed) % 256;
    *buffers = (ab_vulkan_buffers){.next_handle = FIRST_DEVICE_HANDLE * (1 + turn)};
    ab_mutex_init(&buffers->lock, AB_LOCK_LEAF);
}

void ab_vulkan_buffers_deinit(ab_vulkan_buffers *buffers) {
    ab_mutex_deinit(&buffers->lock);
    ab_free(buffers->sorted.items);
}

// Returns how many buffers have a handle of at most `number`.
static size_t count_up_to_locked(const ab_vulkan_buffers *buffers, uint64_t number) {
    AB_ASSERT_LOCKED(&buffers->lock);
    size_t low = 0;
    for (size_t high = buffers->sorted.count; low < high;) {
        size_t middle = (low + high) / 2;
        if (buffers->sorted.items[middle].handle <= number)
            low = middle + 1;
        else
            high = middle;
    }
    return low;
}

ab_status ab_vulkan_locate(ab_vulkan *vk, ab_place place, size_t bytes, ab_vulkan_location *location) {
    uint64_t number = place.handle + place.offset;
    ab_mutex_lock(&vk->buffers->lock);
    size_t count = count_up_to_locked(vk->buffers, number);
    entry found = count > 0 ? vk->buffers->sorted.items[count - 1] : (entry){0};
    ab_mutex_unlock(&vk->buffers->lock);
    uint64_t offset = number - found.handle;
    if (offset >= found.start.room || bytes > found.start.room - offset)
        return AB_FAIL(AB_INVALID_ARGUMENT,
                       "a tensor does not lie in memory that this Vulkan device allocated");
    *location =
        (ab_vulkan_location){found.start.buffer, offset, found.start.room - offset,
                             found.start.mapped ? found.start.mapped + offset : NULL, found.start.is_cached};
    return AB_OK;
}

static uint64_t take_handles(ab_vulkan_buffers *buffers, size_t bytes) {
    ab_mutex_lock(&buffers->lock);
    uint64_t first = buffers->next_handle;
    buffers->next_handle += ab_align(bytes, AB_SLOT_ALIGNMENT);
    ab_mutex_unlock(&buffers->lock);
    return first;
}

static ab_status enter(ab_vulkan_buffers *buffers, const entry *made) {
    ab_mutex_lock(&buffers->lock);
    ab_status status = AB_ARRAY_RESERVE(&buffers->sorted, buffers->sorted.count + 1);
    if (status == AB_OK) {
        size_t before = count_up_to_locked(buffers, made->handle);
        entry *at = buffers->sorted.items + before;
        memmove(at + 1, at, (buffers->sorted.count++ - before) * sizeof *at);
        *at = *made;
    }
    ab_mutex_unlock(&buffers->lock);
    return status;
}

static entry take_out(ab_vulkan_buffers *buffers, uint64_t handle) {
    ab_mutex_lock(&buffers->lock);
    size_t after = count_up_to_locked(buffers, handle);
    assert(after > 0 && buffers->sorted.items[after - 1].handle == handle);
    entry *at = buffers->sorted.items + after - 1, taken = *at;
    memmove(at, at + 1, (buffers->sorted.count-- - after) * sizeof *at);
    ab_mutex_unlock(&buffers->lock);
    return taken;
}

uint32_t ab_vulkan_memory_type(const ab_vulkan_chip *chip, ab_memory memory, uint32_t allowed) {
    uint32_t chosen = 0;
    uint64_t best = 0;
    for (uint32_t i = 0; i < chip->memory.memoryTypeCount; i++) {
        VkMemoryType type = chip->memory.memoryTypes[i];
        bool local = type.propertyFlags & LOCAL, mappable = (type.propertyFlags & MAPPABLE) == MAPPABLE;
        if (!(allowed >> i & 1) || type.propertyFlags & ~(MAPPABLE | CACHED | LOCAL) ||
            !(memory == AB_MEMORY_PINNED ? mappable : local))
            continue;
        uint64_t merit = 1 + (mappable && type.propertyFlags & CACHED ? 2 : 0);
        if (memory == AB_MEMORY_PINNED)
            merit += !local;
        else
            merit = chip->memory.memoryHeaps[type.heapIndex].size +
                    (chip->maps_device_memory ? merit + mappable : 0);
        if (merit > best) {
            best = merit;
            chosen = i;
        }
    }
    return chosen;
}

static ab_status allocate(ab_vulkan *vk, const VkMemoryAllocateInfo *info, entry *made) {
    return ab_vulkan_forget_unless(AB_VULKAN_CALL(vk, AllocateMemory, vk->device, info, NULL, &made->memory),
                                   &made->memory);
}

// A pinned buffer has whole pages to itself, so that a forked child can replace them. A mapping need only be
// aligned to 64 bytes, so the buffer may have to start some way into its memory.
static ab_status back_with_memory(ab_vulkan *vk, ab_memory memory, entry *made) {
    VkMemoryRequirements needs;
    vk->api.GetBufferMemoryRequirements(vk->device, made->start.buffer, &needs);
    bool pinned = memory == AB_MEMORY_PINNED;
    size_t page = ab_page_size();
    VkMemoryAllocateInfo info = {.sType = VK_STRUCTURE_TYPE_MEMORY_ALLOCATE_INFO,
                                 .allocationSize = pinned ? ab_align(needs.size, page) + page : needs.size,
                                 .memoryTypeIndex =
                                     ab_vulkan_memory_type(&vk->chip, memory, needs.memoryTypeBits)};
    AB_TRY(allocate(vk, &info, made));
    VkMemoryPropertyFlags flags = vk->chip.memory.memoryTypes[info.memoryTypeIndex].propertyFlags;
    size_t skew = 0;
    if (pinned || (vk->chip.maps_device_memory && (flags & MAPPABLE) == MAPPABLE)) {
        void *mapped = NULL;
        AB_TRY(AB_VULKAN_CALL(vk, MapMemory, vk->device, made->memory, 0, VK_WHOLE_SIZE, 0, &mapped));
        skew = pinned ? -(uintptr_t)mapped % page : 0;
        made->start.mapped = (char *)mapped + skew;
        made->start.is_cached = pinned || flags & CACHED;
    }
    return AB_VULKAN_CALL(vk, BindBufferMemory, vk->device, made->start.buffer, made->memory, skew);
}

static ab_status create_handle(ab_vulkan *vk, const void *options, entry *made) {
    VkBufferCreateInfo info = {.sType = VK_STRUCTURE_TYPE_BUFFER_CREATE_INFO,
                               .pNext = options,
                               .size = made->start.room,
                               .usage = VK_BUFFER_USAGE_STORAGE_BUFFER_BIT |
                                        VK_BUFFER_USAGE_UNIFORM_BUFFER_BIT |
                                        VK_BUFFER_USAGE_TRANSFER_SRC_BIT | VK_BUFFER_USAGE_TRANSFER_DST_BIT};
    return AB_VULKAN_CREATE(vk, Buffer, &info, &made->start.buffer);
}

static ab_status find_type_for_pages(ab_vulkan *vk, const entry *made, uint32_t *type) {
    PFN_vkGetMemoryHostPointerPropertiesEXT ask =
        (PFN_vkGetMemoryHostPointerPropertiesEXT)vk->api.GetDeviceProcAddr(
            vk->device, "vkGetMemoryHostPointerPropertiesEXT");
    VkMemoryHostPointerPropertiesEXT pages = {.sType = VK_STRUCTURE_TYPE_MEMORY_HOST_POINTER_PROPERTIES_EXT};
    AB_TRY(ab_vulkan_check(vk, "vkGetMemoryHostPointerPropertiesEXT",
                           ask(vk->device, HOSTS_OWN, made->start.mapped, &pages)));
    VkMemoryRequirements needs;
    vk->api.GetBufferMemoryRequirements(vk->device, made->start.buffer, &needs);
    uint32_t allowed = pages.memoryTypeBits & needs.memoryTypeBits;
    *type = ab_vulkan_memory_type(&vk->chip, AB_MEMORY_PINNED, allowed);
    bool fits = allowed >> *type & 1 && needs.size <= made->imported_bytes &&
                (vk->chip.memory.memoryTypes[*type].propertyFlags & MAPPABLE) == MAPPABLE;
    return fits ? AB_OK : AB_FAIL(AB_UNSUPPORTED, "the driver does not take the host's pages");
}

static ab_status create_over_pages(ab_vulkan *vk, entry *made) {
    size_t bytes = ab_align(made->start.room, ab_page_size());
    if (!(made->start.mapped = ab_fixed_pages_alloc(bytes)))
        return AB_FAIL_NO_MEMORY();
    made->imported_bytes = bytes;
    made->start.is_cached = true;
    VkExternalMemoryBufferCreateInfo external = {
        .sType = VK_STRUCTURE_TYPE_EXTERNAL_MEMORY_BUFFER_CREATE_INFO, .handleTypes = HOSTS_OWN};
    AB_TRY(create_handle(vk, &external, made));
    VkImportMemoryHostPointerInfoEXT pages = {.sType = VK_STRUCTURE_TYPE_IMPORT_MEMORY_HOST_POINTER_INFO_EXT,
                                              .handleType = HOSTS_OWN,
                                              .pHostPointer = made->start.mapped};
    VkMemoryAllocateInfo info = {
        .sType = VK_STRUCTURE_TYPE_MEMORY_ALLOCATE_INFO, .pNext = &pages, .allocationSize = bytes};
    AB_TRY(find_type_for_pages(vk, made, &info.memoryTypeIndex));
    AB_TRY(allocate(vk, &info, made));
    return AB_VULKAN_CALL(vk, BindBufferMemory, vk->device, made->start.buffer, made->memory, 0);
}

static void destroy(ab_vulkan *vk, ab_memory memory, const entry *gone) {
    if (memory == AB_MEMORY_PINNED)
        ab_stop_copying_on_fork(gone->start.mapped);
    vk->api.DestroyBuffer(vk->device, gone->start.buffer, NULL);
    vk->api.FreeMemory(vk->device, gone->memory, NULL);
    if (gone->imported_bytes)
        ab_pages_free(gone->start.mapped, gone->imported_bytes);
}

// Pinned memory must last to the very end of the process. So if the driver would unmap its own at exit, the
// library allocates the pages and the driver imports them.
static ab_status create(ab_vulkan *vk, ab_memory memory, size_t size, entry *made) {
    if (size > vk->chip.largest_buffer)
        return AB_FAIL(AB_OUT_OF_MEMORY, "the device's buffers hold at most %zu", vk->chip.largest_buffer);
    entry blank = {.start.room = ab_align(size, AB_SLOT_ALIGNMENT)}; // kernels read whole words and vectors
    *made = blank;
    if (memory == AB_MEMORY_PINNED && vk->chip.unmaps_at_exit && vk->chip.imports_pages) {
        if (create_over_pages(vk, made) == AB_OK)
            return AB_OK;
        destroy(vk, memory, made);
        *made = blank;
    }
    AB_TRY(create_handle(vk, NULL, made));
    return back_with_memory(vk, memory, made);
}

static ab_status add_pinned(ab_vulkan *vk, size_t size, ab_buffer *buffer) {
    entry made = {0};
    ab_status status = create(vk, AB_MEMORY_PINNED, size, &made);
    made.handle = (uintptr_t)made.start.mapped;
    if (status == AB_OK)
        status = ab_copy_on_fork(made.start.mapped, ab_align(size, ab_page_size()));
    if (status == AB_OK)
        status = enter(vk->buffers, &made);
    if (status != AB_OK) {
        destroy(vk, AB_MEMORY_PINNED, &made);
        return AB_FAIL_WITHIN(status, "%zu bytes of pinned memory", size);
    }
    *buffer = (ab_buffer){made.handle, made.start.mapped, size};
    return AB_OK;
}

// Makes `buffer` longer by one part.
static ab_status add_part(ab_vulkan *vk, size_t size, ab_buffer *buffer) {
    entry made = {0};
    ab_status status = create(vk, AB_MEMORY_DEVICE, size, &made);
    made.handle = buffer->handle + buffer->size;
    if (status == AB_OK)
        status = enter(vk->buffers, &made);
    if (status == AB_OK)
        buffer->size += size;
    else
        destroy(vk, AB_MEMORY_DEVICE, &made);
    return status;
}

static void destroy_parts(ab_vulkan *vk, ab_memory memory, const ab_buffer *buffer) {
    for (size_t done = 0; done < buffer->size;) {
        entry gone = take_out(vk->buffers, buffer->handle + done);
        destroy(vk, memory, &gone);
        done += gone.start.room;
    }
}

ab_status ab_vulkan_buffer_create_in_parts(ab_vulkan *vk, size_t size, const size_t *part_ends,
                                           ab_buffer *buffer) {
    if (size > vk->chip.device_bytes) // or refusals of absurd sizes would use up the handles
        return AB_FAIL(AB_OUT_OF_MEMORY, "%zu bytes of GPU memory: the device has %zu", size,
                       vk->chip.device_bytes);
    ab_buffer made = {.handle = take_handles(vk->buffers, size)};
    while (made.size < size) {
        ab_status status = add_part(vk, *part_ends++ - made.size, &made);
        if (status != AB_OK) {
            destroy_parts(vk, AB_MEMORY_DEVICE, &made);
            return AB_FAIL_WITHIN(status, "%zu bytes of GPU memory", size);
        }
    }
    *buffer = made;
    return AB_OK;
}

ab_status ab_vulkan_buffer_create(ab_vulkan *vk, ab_memory memory, size_t size, ab_buffer *buffer) {
    return memory == AB_MEMORY_PINNED ? add_pinned(vk, size, buffer)
                                      : ab_vulkan_buffer_create_in_parts(vk, size, &size, buffer);
}

void ab_vulkan_buffer_destroy(ab_driver *driver, ab_memory memory, const ab_buffer *buffer) {
    ab_vulkan_call_guard guard;
    if (!ab_vulkan_call_enter(&guard))
        return;
    destroy_parts((ab_vulkan *)driver, memory, buffer);
    ab_vulkan_call_leave(&guard);
}
