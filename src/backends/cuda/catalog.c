#include "backends/cuda/catalog.h"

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
AB_CUDA_IMAGES(EMBED)

const void *ab_cuda_image_data(ab_cuda_image image) {
#define IMAGE(name) ab_cuda_image_##name,
    static const char *const images[] = {AB_CUDA_IMAGES(IMAGE)};
    return images[image];
}

ab_cuda_kernel ab_cuda_product_kernel(ab_cuda_math math, ab_cuda_tile tile, bool convolution) {
    return (ab_cuda_kernel)(AB_KERNEL_FIRST_PRODUCT + (math * AB_TILE_COUNT + tile) * 2 + convolution);
}

const char *ab_cuda_kernel_name(ab_cuda_kernel kernel, ab_cuda_image *image) {
#define KERNEL(image, name) {AB_IMAGE_##image, "ab_" #name},
    static const struct {
        ab_cuda_image image;
        const char *name;
    } kernels[] = {AB_CUDA_KERNELS(KERNEL)};
#define TILE(name, ...) "ab_matmul_" #name, "ab_conv_" #name,
    static const char *const products[] = {AB_TILES(TILE)};

    if (kernel < AB_KERNEL_FIRST_PRODUCT) {
        *image = kernels[kernel].image;
        return kernels[kernel].name;
    }
    int product = (int)kernel - AB_KERNEL_FIRST_PRODUCT;
    *image = (ab_cuda_image)(AB_IMAGE_product_f32 + product / (2 * AB_TILE_COUNT));
    return products[product % (2 * AB_TILE_COUNT)];
}
