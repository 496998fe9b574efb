// Every kernel, and the embedded images that they come from.
#ifndef AB_CUDA_CATALOG_H
#define AB_CUDA_CATALOG_H

#include "backends/cuda/kernels/params.h"

// What an image is compiled for. The back end chooses the target, and does not leave that to the driver,
// because it must know which features the code has: sm_80 code would not wait for its predecessor under PDL.
typedef enum ab_cuda_target {
    AB_TARGET_SM75,  // It runs on every chip from sm_75 on.
    AB_TARGET_SM80,  // It adds cp.async, bfloat16 and TF32, and runs on every chip from sm_80 on.
    AB_TARGET_SM90,  // It adds PDL and clusters, and runs on every chip from sm_90 on.
    AB_TARGET_SM90A, // It adds TMA and wgmma, and runs on sm_90 alone.
    AB_TARGET_COUNT
} ab_cuda_target;

// An image for each file of kernels/, and for GEMM and flash attention one for each kind of arithmetic. Each
// list is for the targets from one on. CMakeLists.txt builds them.
// clang-format off
#define AB_CUDA_SM75_IMAGES(X)                                                                               \
    X(gemm_f32) X(gemm_f16) X(gemm_bf16) X(gemv) X(gemm_skinny_f16) X(flash_f16) X(plain_attention)          \
    X(attention_summary) X(rowwise) X(window) X(depthwise) X(reduce) X(vector_reduce) X(elementwise)         \
    X(vector_elementwise) X(affine) X(copy) X(scan) X(sort) X(scatter) X(recurrent) X(transfer)              \
    X(strided) X(paged_f16) X(paged_scalar) X(gemm_int8) X(integer_operands) X(weight_only)
#define AB_CUDA_SM80_IMAGES(X)                                                                               \
    X(gemm_tf32) X(gemm_tf32x3) X(gemm_skinny_bf16) X(flash_bf16) X(flash_tf32x3) X(paged_bf16)
#define AB_CUDA_SM90A_IMAGES(X)                                                                              \
    X(tma_f16) X(tma_bf16) X(tma_tf32) X(tma_tf32x3) X(wgmma_flash_f16) X(wgmma_flash_bf16)                \
    X(tma_int8) X(tma_e4m3)
// These are for the targets without TMA. For sm_80 they hold the code of sm_89, which older chips leave out.
#define AB_CUDA_FLOAT8_IMAGES(X) X(gemm_e4m3)

// X(image, kernel). Those that come in several float types do so in the order of ab_cuda_math.
#define AB_CUDA_HALVES(X, image, name) X(image, name##_f16) X(image, name##_bf16)
#define AB_CUDA_FLOATS(X, image, name) X(image, name##_f32) AB_CUDA_HALVES(X, image, name)
#define AB_CUDA_KERNELS(X)                                                                                   \
    X(transfer, upload) X(transfer, download)                                                                \
    X(copy, copy) X(copy, copy_tiles) X(copy, gather) X(copy, pad_rows) X(copy, im2row)                      \
    X(elementwise, elementwise_any) X(vector_elementwise, elementwise_8) X(vector_elementwise, elementwise_16)\
    X(reduce, reduce_float) X(reduce, reduce_double) X(reduce, reduce_signed) X(reduce, reduce_unsigned)     \
    AB_CUDA_FLOATS(X, vector_reduce, reduce_rows) AB_CUDA_FLOATS(X, vector_reduce, reduce_columns)           \
    X(scan, scan_f32) X(scan, scan_f64)                                                                      \
    X(scan, scan_u8) X(scan, scan_u16) X(scan, scan_u32) X(scan, scan_u64)                                   \
    X(sort, sort_first) X(sort, sort_runs) X(sort, merge_runs) X(scatter, scatter_targets) X(scatter, scatter)\
    X(recurrent, recurrent_one_row) X(recurrent, recurrent_rows)                                             \
    AB_CUDA_FLOATS(X, rowwise, norm) AB_CUDA_HALVES(X, rowwise, short_norm)                                  \
    AB_CUDA_FLOATS(X, rowwise, softmax) AB_CUDA_FLOATS(X, affine, affine)                                    \
    AB_CUDA_FLOATS(X, window, pool)                                                                          \
    AB_CUDA_FLOATS(X, window, grouped_conv) AB_CUDA_FLOATS(X, window, repair_merged_groups)                  \
    AB_CUDA_FLOATS(X, depthwise, depthwise_short) AB_CUDA_FLOATS(X, depthwise, depthwise_long)               \
    X(window, pool_u8) X(integer_operands, pad_image) X(integer_operands, row_totals)                        \
    X(rowwise, round_to_float8) X(rowwise, short_norm_float8)                                                \
    AB_CUDA_FLOATS(X, weight_only, weight_only) AB_CUDA_FLOATS(X, weight_only, expand_weights)               \
    X(gemv, gemv_f32) X(strided, strided_matmul)                                                             \
    X(gemm_skinny_f16, gemm_skinny_f16) X(gemm_skinny_bf16, gemm_skinny_bf16)                                \
    X(gemm_skinny_f16, norm_gemm_skinny_f16) X(gemm_skinny_bf16, norm_gemm_skinny_bf16)                      \
    X(paged_f16, paged_64_f16) X(paged_bf16, paged_64_bf16)                                                  \
    X(paged_f16, paged_128_f16) X(paged_bf16, paged_128_bf16) AB_CUDA_FLOATS(X, paged_scalar, paged_scalar)  \
    AB_CUDA_FLOATS(X, plain_attention, attention)                                                            \
    X(plain_attention, attention_32_f32) X(plain_attention, attention_64_f32)                                \
    AB_CUDA_FLOATS(X, attention_summary, summarize_attention)                                                \
    AB_CUDA_FLOATS(X, attention_summary, merge_attention)

// How products are made. Both TF32 kinds are for float32; see arch/tf32x3.cuh.
typedef enum ab_cuda_math {
    AB_MATH_F32, AB_MATH_F16, AB_MATH_BF16, AB_MATH_TF32, AB_MATH_TF32X3, AB_MATH_INT8, AB_MATH_E4M3,
    AB_MATH_COUNT
} ab_cuda_math;

typedef enum ab_cuda_image {
#define AB_ENUMERATOR(name) AB_IMAGE_##name,
    AB_CUDA_SM75_IMAGES(AB_ENUMERATOR)
    AB_CUDA_SM80_IMAGES(AB_ENUMERATOR)
    AB_CUDA_SM90A_IMAGES(AB_ENUMERATOR)
    AB_CUDA_FLOAT8_IMAGES(AB_ENUMERATOR)
#undef AB_ENUMERATOR
    AB_IMAGE_COUNT
} ab_cuda_image;

typedef enum ab_cuda_tile {
#define AB_ENUMERATOR(name, ...) AB_TILE_##name,
    AB_TILES(AB_ENUMERATOR)
    AB_TMA_TILES(AB_ENUMERATOR)
#undef AB_ENUMERATOR
    AB_TILE_COUNT,
    AB_FIRST_BYTE_TILE = AB_TILE_64x64,
    AB_FIRST_TMA_TILE = AB_TILE_tma_64x64
} ab_cuda_tile;

typedef enum ab_cuda_flash_shape {
#define AB_ENUMERATOR(name, ...) AB_FLASH_##name,
    AB_NARROW_FLASH_SHAPES(AB_ENUMERATOR)
    AB_WIDE_FLASH_SHAPES(AB_ENUMERATOR)
    AB_WGMMA_FLASH_SHAPES(AB_ENUMERATOR)
    AB_X3_FLASH_SHAPES(AB_ENUMERATOR)
#undef AB_ENUMERATOR
    AB_FLASH_SHAPE_COUNT,
    AB_FIRST_WIDE_FLASH = AB_FLASH_64,
    AB_FIRST_WGMMA_FLASH = AB_FLASH_wgmma_64,
    AB_FIRST_X3_FLASH = AB_FLASH_x3_32
} ab_cuda_flash_shape;

typedef enum ab_cuda_kernel {
#define AB_ENUMERATOR(image, name) AB_KERNEL_##name,
    AB_CUDA_KERNELS(AB_ENUMERATOR)
#undef AB_ENUMERATOR
    // Two families follow, of which not every member exists. Flash attention has a kernel for each shape and
    // each ab_cuda_math. The GEMMs have a plain one and a convolution for each tile and each ab_cuda_math.
    AB_KERNEL_FIRST_FLASH,
    AB_KERNEL_FIRST_GEMM = AB_KERNEL_FIRST_FLASH + AB_MATH_COUNT * AB_FLASH_SHAPE_COUNT,
    AB_KERNEL_COUNT = AB_KERNEL_FIRST_GEMM + AB_MATH_COUNT * AB_TILE_COUNT * 2
} ab_cuda_kernel;
// clang-format on

static inline ab_cuda_math ab_cuda_math_of(ab_dtype dtype) {
    return dtype == AB_FLOAT16 ? AB_MATH_F16 : dtype == AB_BFLOAT16 ? AB_MATH_BF16 : AB_MATH_F32;
}

static inline bool ab_cuda_multiplies_bytes(ab_cuda_math math) {
    return math == AB_MATH_INT8 || math == AB_MATH_E4M3;
}

// The kernel for `dtype` among those that begin with the one for float32.
static inline ab_cuda_kernel ab_cuda_typed_kernel(ab_cuda_kernel for_float32, ab_dtype dtype) {
    return (ab_cuda_kernel)(for_float32 + ab_cuda_math_of(dtype));
}

typedef struct ab_cuda_gemm {
    ab_cuda_math math;
    ab_cuda_tile tile;
    bool convolution;
} ab_cuda_gemm;

ab_cuda_kernel ab_cuda_gemm_kernel(ab_cuda_gemm gemm);
ab_cuda_gemm ab_cuda_gemm_of(ab_cuda_kernel kernel);

ab_cuda_kernel ab_cuda_flash_kernel(ab_cuda_math math, ab_cuda_flash_shape shape);

// TMA kernels take tensor maps as a third argument.
bool ab_cuda_is_tma_kernel(ab_cuda_kernel kernel);

// The kernel's name in its image, or NULL if the target has no such kernel.
const char *ab_cuda_kernel_name(ab_cuda_kernel kernel, ab_cuda_target target, ab_cuda_image *image);
// The fatbin, or NULL if the target has no such image.
const void *ab_cuda_image_data(ab_cuda_image image, ab_cuda_target target);

#endif
