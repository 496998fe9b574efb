// The kernels' SPIR-V, which the build writes as lists of words.
#include "backends/vulkan/pipelines.h"

static const uint32_t attention[] = {
#include "attention.words"
};
static const uint32_t chunking[] = {
#include "chunking.words"
};
#ifdef AB_VULKAN_COOPERATIVE
static const uint32_t cooperative[] = {
#include "cooperative.words"
};
static const uint32_t cooperative_attention[] = {
#include "cooperative_attention.words"
};
#endif
static const uint32_t copy[] = {
#include "copy.words"
};
static const uint32_t dots[] = {
#include "dots.words"
};
static const uint32_t elementwise[] = {
#include "elementwise.words"
};
static const uint32_t gather[] = {
#include "gather.words"
};
static const uint32_t pool[] = {
#include "pool.words"
};
static const uint32_t reduce[] = {
#include "reduce.words"
};
static const uint32_t rows[] = {
#include "rows.words"
};
static const uint32_t tiled[] = {
#include "tiled.words"
};
static const uint32_t window[] = {
#include "window.words"
};

#define CODE(words)                                                                                          \
    { .sType = VK_STRUCTURE_TYPE_SHADER_MODULE_CREATE_INFO, .codeSize = sizeof(words), .pCode = (words) }

const VkShaderModuleCreateInfo ab_vulkan_catalog[AB_SHADER_COUNT] = {
    [AB_SHADER_ATTENTION] = CODE(attention),
    [AB_SHADER_CHUNKING] = CODE(chunking),
    [AB_SHADER_COPY] = CODE(copy),
    [AB_SHADER_DOTS] = CODE(dots),
    [AB_SHADER_ELEMENTWISE] = CODE(elementwise),
    [AB_SHADER_GATHER] = CODE(gather),
    [AB_SHADER_POOL] = CODE(pool),
    [AB_SHADER_REDUCE] = CODE(reduce),
    [AB_SHADER_ROWS] = CODE(rows),
    [AB_SHADER_TILED] = CODE(tiled),
    [AB_SHADER_WINDOW] = CODE(window),
#ifdef AB_VULKAN_COOPERATIVE
    [AB_SHADER_COOPERATIVE] = CODE(cooperative),
    [AB_SHADER_COOPERATIVE_ATTENTION] = CODE(cooperative_attention),
#endif
};
