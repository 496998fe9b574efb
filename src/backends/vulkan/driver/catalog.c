// The kernels' SPIR-V, which the build writes as lists of words.
#include "backends/vulkan/driver/pipelines.h"

static const uint32_t attention[] = {
#include "attention.words"
};
static const uint32_t pad_rows[] = {
#include "pad_rows.words"
};
#ifdef AB_VULKAN_COOPERATIVE
static const uint32_t gemm_cooperative[] = {
#include "gemm_cooperative.words"
};
static const uint32_t attention_cooperative[] = {
#include "attention_cooperative.words"
};
#endif
static const uint32_t copy[] = {
#include "copy.words"
};
static const uint32_t gemm_skinny[] = {
#include "gemm_skinny.words"
};
static const uint32_t elementwise[] = {
#include "elementwise.words"
};
static const uint32_t gather[] = {
#include "gather.words"
};
static const uint32_t im2row[] = {
#include "im2row.words"
};
static const uint32_t pool[] = {
#include "pool.words"
};
static const uint32_t reduce[] = {
#include "reduce.words"
};
static const uint32_t rowwise[] = {
#include "rowwise.words"
};
static const uint32_t scan[] = {
#include "scan.words"
};
static const uint32_t gemm_tiled[] = {
#include "gemm_tiled.words"
};
static const uint32_t grouped_conv[] = {
#include "grouped_conv.words"
};
static const uint32_t depthwise[] = {
#include "depthwise.words"
};
static const uint32_t elementwise_runs[] = {
#include "elementwise_runs.words"
};
static const uint32_t recurrent[] = {
#include "recurrent.words"
};

#define CODE(words)                                                                                          \
    { .sType = VK_STRUCTURE_TYPE_SHADER_MODULE_CREATE_INFO, .codeSize = sizeof(words), .pCode = (words) }

const VkShaderModuleCreateInfo ab_vulkan_catalog[AB_SHADER_COUNT] = {
    [AB_SHADER_ATTENTION] = CODE(attention),
    [AB_SHADER_PAD_ROWS] = CODE(pad_rows),
    [AB_SHADER_COPY] = CODE(copy),
    [AB_SHADER_GEMM_SKINNY] = CODE(gemm_skinny),
    [AB_SHADER_ELEMENTWISE] = CODE(elementwise),
    [AB_SHADER_GATHER] = CODE(gather),
    [AB_SHADER_POOL] = CODE(pool),
    [AB_SHADER_REDUCE] = CODE(reduce),
    [AB_SHADER_ROWWISE] = CODE(rowwise),
    [AB_SHADER_SCAN] = CODE(scan),
    [AB_SHADER_GEMM_TILED] = CODE(gemm_tiled),
    [AB_SHADER_GROUPED_CONV] = CODE(grouped_conv),
    [AB_SHADER_DEPTHWISE] = CODE(depthwise),
    [AB_SHADER_IM2ROW] = CODE(im2row),
    [AB_SHADER_ELEMENTWISE_RUNS] = CODE(elementwise_runs),
    [AB_SHADER_RECURRENT] = CODE(recurrent),
#ifdef AB_VULKAN_COOPERATIVE
    [AB_SHADER_GEMM_COOPERATIVE] = CODE(gemm_cooperative),
    [AB_SHADER_ATTENTION_COOPERATIVE] = CODE(attention_cooperative),
#endif
};
