#include "backends/cuda/kernels/catalog.h"

// The build puts each image that nvcc made in AB_IMAGE_FOLDER.
#define EMBED(name)                                                                                          \
    __asm__(".pushsection .rodata\n"                                                                         \
            ".balign 16\n"                                                                                   \
            ".globl ab_cuda_image_" #name "\n"                                                               \
            ".hidden ab_cuda_image_" #name "\n"                                                              \
            "ab_cuda_image_" #name ":\n"                                                                     \
            ".incbin \"" AB_IMAGE_FOLDER "/" #name ".fatbin\"\n"                                             \
            ".popsection");                                                                                  \
    extern const char ab_cuda_image_##name[];
#define EMBED_FROM_SM90A(name) EMBED(name##_sm90a)
#define EMBED_WITHOUT_TMA(name) EMBED(name##_sm80) EMBED(name##_sm90)
#define EMBED_FROM_SM80(name) EMBED_WITHOUT_TMA(name) EMBED_FROM_SM90A(name)
#define EMBED_FROM_SM75(name) EMBED(name##_sm75) EMBED_FROM_SM80(name)
AB_CUDA_SM75_IMAGES(EMBED_FROM_SM75)
AB_CUDA_SM80_IMAGES(EMBED_FROM_SM80)
AB_CUDA_SM90A_IMAGES(EMBED_FROM_SM90A)
AB_CUDA_FLOAT8_IMAGES(EMBED_WITHOUT_TMA)

const void *ab_cuda_image_data(ab_cuda_image image, ab_cuda_target target) {
#define LATER(name) ab_cuda_image_##name##_sm80, ab_cuda_image_##name##_sm90, ab_cuda_image_##name##_sm90a
#define FROM_SM75(name) {ab_cuda_image_##name##_sm75, LATER(name)},
#define FROM_SM80(name) {NULL, LATER(name)},
#define FROM_SM90A(name) {[AB_TARGET_SM90A] = ab_cuda_image_##name##_sm90a},
#define WITHOUT_TMA(name) {NULL, ab_cuda_image_##name##_sm80, ab_cuda_image_##name##_sm90},
    static const char *const images[][AB_TARGET_COUNT] = {AB_CUDA_SM75_IMAGES(FROM_SM75) AB_CUDA_SM80_IMAGES(
        FROM_SM80) AB_CUDA_SM90A_IMAGES(FROM_SM90A) AB_CUDA_FLOAT8_IMAGES(WITHOUT_TMA)};
    return images[image][target];
}

ab_cuda_kernel ab_cuda_flash_kernel(ab_cuda_math math, ab_cuda_flash_shape shape) {
    return (ab_cuda_kernel)(AB_KERNEL_FIRST_FLASH + math * AB_FLASH_SHAPE_COUNT + shape);
}

ab_cuda_kernel ab_cuda_gemm_kernel(ab_cuda_gemm gemm) {
    return (ab_cuda_kernel)(AB_KERNEL_FIRST_GEMM + (gemm.math * AB_TILE_COUNT + gemm.tile) * 2 +
                            gemm.convolution);
}

ab_cuda_gemm ab_cuda_gemm_of(ab_cuda_kernel kernel) {
    int number = (int)kernel - AB_KERNEL_FIRST_GEMM;
    return (ab_cuda_gemm){(ab_cuda_math)(number / 2 / AB_TILE_COUNT),
                          (ab_cuda_tile)(number / 2 % AB_TILE_COUNT), number % 2};
}

bool ab_cuda_is_tma_kernel(ab_cuda_kernel kernel) {
    return kernel >= AB_KERNEL_FIRST_GEMM && ab_cuda_gemm_of(kernel).tile >= AB_FIRST_TMA_TILE;
}

static const ab_cuda_image no_image = AB_IMAGE_COUNT;

static ab_cuda_image by_half_type(ab_cuda_math math, ab_cuda_image f16, ab_cuda_image bf16) {
    return math == AB_MATH_F16 ? f16 : math == AB_MATH_BF16 ? bf16 : no_image;
}

static ab_cuda_image flash_image(ab_cuda_math math, ab_cuda_flash_shape shape, ab_cuda_target target) {
    if (shape >= AB_FIRST_X3_FLASH)
        return math == AB_MATH_TF32X3 ? AB_IMAGE_flash_tf32x3 : no_image;
    if (shape >= AB_FIRST_WGMMA_FLASH)
        return by_half_type(math, AB_IMAGE_wgmma_flash_f16, AB_IMAGE_wgmma_flash_bf16);
    if (shape >= AB_FIRST_WIDE_FLASH && target == AB_TARGET_SM90A)
        return no_image;
    return by_half_type(math, AB_IMAGE_flash_f16, AB_IMAGE_flash_bf16);
}

static ab_cuda_image gemm_image(ab_cuda_gemm gemm) {
    static const struct {
        ab_cuda_image multistage, tma;
    } images[] = {{AB_IMAGE_gemm_f32, AB_IMAGE_COUNT},         {AB_IMAGE_gemm_f16, AB_IMAGE_tma_f16},
                  {AB_IMAGE_gemm_bf16, AB_IMAGE_tma_bf16},     {AB_IMAGE_gemm_tf32, AB_IMAGE_tma_tf32},
                  {AB_IMAGE_gemm_tf32x3, AB_IMAGE_tma_tf32x3}, {AB_IMAGE_gemm_int8, AB_IMAGE_tma_int8},
                  {AB_IMAGE_gemm_e4m3, AB_IMAGE_tma_e4m3}};
#define HAS_TILE(name, ...) [AB_TILE_##name] = true,
    static const bool has_x3[AB_TILE_COUNT] = {AB_X3_TILES(HAS_TILE)};
    if ((ab_cuda_multiplies_bytes(gemm.math) && gemm.tile < AB_FIRST_BYTE_TILE) ||
        (gemm.math == AB_MATH_E4M3 && gemm.convolution))
        return no_image;
    if (gemm.tile < AB_FIRST_TMA_TILE)
        return images[gemm.math].multistage;
    return gemm.math != AB_MATH_TF32X3 || has_x3[gemm.tile] ? images[gemm.math].tma : no_image;
}

const char *ab_cuda_kernel_name(ab_cuda_kernel kernel, ab_cuda_target target, ab_cuda_image *image) {
#define KERNEL(image, name) {AB_IMAGE_##image, "ab_" #name},
    static const struct {
        ab_cuda_image image;
        const char *name;
    } kernels[] = {AB_CUDA_KERNELS(KERNEL)};
#define SHAPE(name, ...) "ab_flash_" #name,
    static const char *const flashes[] = {AB_NARROW_FLASH_SHAPES(SHAPE) AB_WIDE_FLASH_SHAPES(SHAPE)
                                              AB_WGMMA_FLASH_SHAPES(SHAPE) AB_X3_FLASH_SHAPES(SHAPE)};
#define TILE(name, ...) {"ab_gemm_" #name, "ab_conv_" #name},
    static const char *const gemms[][2] = {AB_TILES(TILE) AB_TMA_TILES(TILE)};

    const char *name;
    if (kernel < AB_KERNEL_FIRST_FLASH) {
        *image = kernels[kernel].image;
        name = kernels[kernel].name;
    } else if (kernel < AB_KERNEL_FIRST_GEMM) {
        int number = (int)kernel - AB_KERNEL_FIRST_FLASH, shape = number % AB_FLASH_SHAPE_COUNT;
        *image =
            flash_image((ab_cuda_math)(number / AB_FLASH_SHAPE_COUNT), (ab_cuda_flash_shape)shape, target);
        name = flashes[shape];
    } else {
        ab_cuda_gemm gemm = ab_cuda_gemm_of(kernel);
        *image = gemm_image(gemm);
        name = gemms[gemm.tile][gemm.convolution];
    }
    return *image != no_image && ab_cuda_image_data(*image, target) ? name : NULL;
}
