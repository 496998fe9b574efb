#include "backends/vulkan/driver/api.h"

#include <string.h>

#include "base/alloc.h"
#include "os/system.h"

#define PORTABILITY_ENUMERATION "VK_KHR_portability_enumeration"
enum { ENUMERATE_PORTABILITY = 1 }; // the flag that comes with it, which older headers lack

#ifdef __APPLE__
static const char *const loaders[] = {"libvulkan.1.dylib", "/opt/homebrew/lib/libvulkan.1.dylib",
                                      "/usr/local/lib/libvulkan.1.dylib", "libMoltenVK.dylib"};
#else
static const char *const loaders[] = {"libvulkan.so.1"};
#endif

ab_status ab_vulkan_status(const char *function, VkResult result) {
    switch (result) {
    case VK_SUCCESS: return AB_OK;
    case VK_ERROR_OUT_OF_HOST_MEMORY: return AB_FAIL(AB_OUT_OF_MEMORY, "%s: out of host memory", function);
    case VK_ERROR_OUT_OF_DEVICE_MEMORY:
        return AB_FAIL(AB_OUT_OF_MEMORY, "%s: out of device memory", function);
    case VK_ERROR_TOO_MANY_OBJECTS: return AB_FAIL(AB_OUT_OF_MEMORY, "%s: too many objects", function);
    case VK_ERROR_MEMORY_MAP_FAILED: return AB_FAIL(AB_OUT_OF_MEMORY, "%s: out of address space", function);
    default: return AB_FAIL(AB_DEVICE_ERROR, "%s failed (Vulkan error %d)", function, (int)result);
    }
}

static ab_status open_loader(ab_vulkan_api *api) {
    char error[256];
    void *library = NULL;
    for (size_t i = 0; !library && i < AB_COUNT_OF(loaders); i++)
        library = ab_library_open(loaders[i], error, sizeof error);
    if (!library)
        return AB_FAIL(
            AB_UNAVAILABLE,
            "Vulkan's loader was not found (%s). Install it: libvulkan1 on Debian, or vulkan-loader "
            "and molten-vk from Homebrew.",
            error);
    api->GetInstanceProcAddr = (PFN_vkGetInstanceProcAddr)ab_library_symbol(library, "vkGetInstanceProcAddr");
    if (!api->GetInstanceProcAddr || !api->GetInstanceProcAddr(NULL, "vkEnumerateInstanceVersion"))
        return AB_FAIL(AB_UNAVAILABLE, "Vulkan's loader is too old. Update it to version 1.2 or later.");
    return AB_OK;
}

static VkResult list_extensions(const ab_vulkan_api *api, VkPhysicalDevice device, uint32_t *count,
                                VkExtensionProperties *list) {
    if (device)
        return api->EnumerateDeviceExtensionProperties(device, NULL, count, list);
    PFN_vkVoidFunction function = api->GetInstanceProcAddr(NULL, "vkEnumerateInstanceExtensionProperties");
    return ((PFN_vkEnumerateInstanceExtensionProperties)function)(NULL, count, list);
}

ab_status ab_vulkan_offers(const ab_vulkan_api *api, VkPhysicalDevice device, const char *extension,
                           bool *offered) {
    enum { MOST_EXTENSIONS = 1024 }; // more than have been registered
    uint32_t count = MOST_EXTENSIONS;
    VkExtensionProperties *list = AB_NEW_ARRAY(VkExtensionProperties, count);
    if (!list)
        return AB_FAIL_NO_MEMORY();
    VkResult result = list_extensions(api, device, &count, list);
    *offered = false;
    for (uint32_t i = 0; result >= VK_SUCCESS && i < count; i++)
        *offered = *offered || strcmp(list[i].extensionName, extension) == 0;
    ab_free(list);
    return result >= VK_SUCCESS ? AB_OK : ab_vulkan_status("listing Vulkan's extensions", result);
}

// Without portability enumeration the loader hides MoltenVK, which by itself does not know the extension.
// Asking for it is what makes the loader load the drivers.
ab_status ab_vulkan_load(ab_vulkan_api *api) {
    AB_TRY(open_loader(api));
    return ab_vulkan_offers(api, VK_NULL_HANDLE, PORTABILITY_ENUMERATION, &api->enumerates_portability);
}

static ab_status create_instance(ab_vulkan_api *api) {
    bool portable = api->enumerates_portability;
    VkApplicationInfo application = {.sType = VK_STRUCTURE_TYPE_APPLICATION_INFO,
                                     .pEngineName = "Abreast",
                                     .apiVersion = VK_API_VERSION_1_3};
    VkInstanceCreateInfo info = {.sType = VK_STRUCTURE_TYPE_INSTANCE_CREATE_INFO,
                                 .flags = portable ? ENUMERATE_PORTABILITY : 0,
                                 .pApplicationInfo = &application,
                                 .enabledExtensionCount = portable,
                                 .ppEnabledExtensionNames = (const char *[]){PORTABILITY_ENUMERATION}};
    VkInstance instance = VK_NULL_HANDLE;
    VkResult result =
        ((PFN_vkCreateInstance)api->GetInstanceProcAddr(NULL, "vkCreateInstance"))(&info, NULL, &instance);
    if (result == VK_ERROR_OUT_OF_HOST_MEMORY)
        return ab_vulkan_status("vkCreateInstance", result);
    if (result != VK_SUCCESS)
        return AB_FAIL(AB_UNAVAILABLE,
                       "no Vulkan driver starts (Vulkan error %d). Install the GPU's, such as "
                       "mesa-vulkan-drivers for AMD and Intel, and check that vulkaninfo works.",
                       (int)result);
    api->instance = instance;
    return AB_OK;
}

typedef struct function {
    const char *name;
    size_t offset;
} function;
#define FUNCTION(name) {"vk" #name, offsetof(ab_vulkan_api, name)},

// Finds the functions of `device`, or of the instance if that is null.
static ab_status find_functions(ab_vulkan_api *api, VkDevice device, const function *functions,
                                size_t count) {
    for (const function *wanted = functions; wanted < functions + count; wanted++) {
        PFN_vkVoidFunction found = device ? api->GetDeviceProcAddr(device, wanted->name)
                                          : api->GetInstanceProcAddr(api->instance, wanted->name);
        if (!found)
            return AB_FAIL(AB_UNAVAILABLE, "the Vulkan driver lacks %s. Install it again.", wanted->name);
        memcpy((char *)api + wanted->offset, &found, sizeof found);
    }
    return AB_OK;
}

ab_status ab_vulkan_create_instance(ab_vulkan_api *api) {
    static const function functions[] = {AB_VULKAN_INSTANCE_FUNCTIONS(FUNCTION)};
    AB_TRY(create_instance(api));
    return find_functions(api, VK_NULL_HANDLE, functions, AB_COUNT_OF(functions));
}

ab_status ab_vulkan_find_device_functions(ab_vulkan_api *api, VkDevice device) {
    static const function functions[] = {AB_VULKAN_DEVICE_FUNCTIONS(FUNCTION)};
    return find_functions(api, device, functions, AB_COUNT_OF(functions));
}
