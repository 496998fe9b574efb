#include "backends/cuda/select/tensor_map.h"

#include <assert.h>
#include <stdlib.h>

#include "backends/cuda/select/tiling.h"

_Static_assert(sizeof(ab_tensor_map) == sizeof(CUtensorMap) &&
                   _Alignof(ab_tensor_map) >= _Alignof(CUtensorMap),
               "kernels have their own name for it");

enum { HALVES_IN_A_VECTOR = AB_VECTOR_BYTES / sizeof(uint16_t) };
// With fewer, half or more of each step would be zeros.
enum { FEWEST_PIXEL_VECTORS = AB_STEP_VECTORS / 2 + 1 };
// These are the limits of TMA's im2col mode.
enum { FARTHEST_CORNER = 127, FARTHEST_TAP = 255, LONGEST_STRIDE = 8 };

// Returns where the last window starts along an axis, relative to the image's last pixel. That is the upper
// corner of TMA's bounding box.
static int64_t last_corner(const ab_image *image, int axis) {
    int64_t size = axis == 0 ? image->height : image->width;
    int64_t windows = (axis == 0 ? image->out_height : image->out_width).value;
    return (windows - 1) * image->window.stride[axis] - image->window.pad_before[axis] - (size - 1);
}

static bool tma_fits_windows(const ab_image *image) {
    const ab_window *window = &image->window;
    for (int axis = 0; axis < 2; axis++)
        if (window->stride[axis] > LONGEST_STRIDE || llabs(window->pad_before[axis]) > FARTHEST_CORNER ||
            llabs(last_corner(image, axis)) > FARTHEST_CORNER ||
            (int64_t)(window->size[axis] - 1) * window->dilation[axis] > FARTHEST_TAP)
            return false;
    return image->height > 0 && image->width > 0 && image->pixel_vectors.value >= FEWEST_PIXEL_VECTORS &&
           image->strides[2] >= image->pixel_vectors.value &&
           image->strides[1] >= (uint64_t)image->strides[2] * image->width &&
           image->strides[0] >= (uint64_t)image->strides[1] * image->height;
}

bool ab_cuda_tma_fits_operands(const ab_gemm_args *args, bool convolution) {
    uint32_t vectors = (uint32_t)args->vectors;
    return vectors > 0 && vectors <= INT32_MAX / AB_VECTOR_BYTES - AB_STEP_VECTORS &&
           args->b_stride >= vectors &&
           (convolution ? tma_fits_windows(&args->image) : args->a_stride >= vectors);
}

bool ab_cuda_tma_fits_matrix(size_t offset, int64_t columns, int64_t stride) {
    return offset % AB_VECTOR_BYTES == 0 && columns % HALVES_IN_A_VECTOR == 0 &&
           stride % HALVES_IN_A_VECTOR == 0 && stride >= columns && stride <= INT32_MAX;
}

typedef struct element {
    CUtensorMapDataType type;
    uint32_t vector_width;
} element;

// TMA rounds TF32 to nearest as it loads, where a tensor core would truncate.
static element element_of(ab_cuda_math math) {
    if (ab_cuda_multiplies_bytes(math))
        return (element){CU_TENSOR_MAP_DATA_TYPE_UINT8, AB_VECTOR_BYTES};
    if (math == AB_MATH_F16 || math == AB_MATH_BF16)
        return (element){CU_TENSOR_MAP_DATA_TYPE_UINT16, HALVES_IN_A_VECTOR};
    return (element){math == AB_MATH_TF32 ? CU_TENSOR_MAP_DATA_TYPE_TFLOAT32
                                          : CU_TENSOR_MAP_DATA_TYPE_FLOAT32,
                     AB_VECTOR_BYTES / sizeof(float)};
}

typedef struct matrix {
    const void *start;
    int64_t rows, vectors, stride; // the last two count vectors
} matrix;

static ab_status encode_tiled(ab_cuda_driver *cuda, element of, matrix whole, int box_rows,
                              ab_tensor_map *map) {
    const cuuint64_t dims[] = {(cuuint64_t)whole.vectors * of.vector_width, (cuuint64_t)whole.rows};
    const cuuint64_t stride = (cuuint64_t)whole.stride * AB_VECTOR_BYTES;
    const cuuint32_t box[] = {AB_STEP_VECTORS * of.vector_width, (cuuint32_t)box_rows}, steps[] = {1, 1};
    return AB_CUDA_CALL(cuda, TensorMapEncodeTiled, (CUtensorMap *)map, of.type, 2, (void *)whole.start, dims,
                        &stride, box, steps, CU_TENSOR_MAP_INTERLEAVE_NONE, CU_TENSOR_MAP_SWIZZLE_128B,
                        CU_TENSOR_MAP_L2_PROMOTION_L2_256B, CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE);
}

static ab_status encode_im2col(ab_cuda_driver *cuda, element of, const void *start, const ab_gemm_args *args,
                               int box_rows, ab_tensor_map *map) {
    const ab_image *image = &args->image;
    const ab_window *window = &image->window;
    const cuuint64_t dims[] = {(cuuint64_t)image->pixel_vectors.value * of.vector_width, image->width,
                               image->height,
                               (uint32_t)args->rows / image->out_height.value / image->out_width.value};
    cuuint64_t strides[3];
    for (int axis = 0; axis < 3; axis++)
        strides[axis] = (cuuint64_t)image->strides[2 - axis] * AB_VECTOR_BYTES;
    const int first[] = {-window->pad_before[1], -window->pad_before[0]};
    const int last[] = {(int)last_corner(image, 1), (int)last_corner(image, 0)};
    const cuuint32_t steps[] = {1, (cuuint32_t)window->stride[1], (cuuint32_t)window->stride[0], 1};
    return AB_CUDA_CALL(cuda, TensorMapEncodeIm2col, (CUtensorMap *)map, of.type, 4, (void *)start, dims,
                        strides, first, last, AB_STEP_VECTORS * of.vector_width, (cuuint32_t)box_rows, steps,
                        CU_TENSOR_MAP_INTERLEAVE_NONE, CU_TENSOR_MAP_SWIZZLE_128B,
                        CU_TENSOR_MAP_L2_PROMOTION_L2_256B, CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE);
}

ab_status ab_cuda_encode_tensor_maps(ab_cuda_driver *cuda, const ab_cuda_call *call, const ab_addresses *at,
                                     ab_gemm_tensor_maps *maps) {
    assert(ab_cuda_is_tma_kernel(call->kernel));
    const ab_gemm_args *args = &call->args.gemm;
    ab_cuda_gemm gemm = ab_cuda_gemm_of(call->kernel);
    ab_cuda_tile_shape shape = ab_cuda_shape_of(&cuda->chip, gemm.math, gemm.tile);
    const element of = element_of(gemm.math), halves = element_of(AB_MATH_F16);
    const int64_t row_vectors = args->columns / halves.vector_width;
    matrix a = {at->inputs[AB_MATMUL_A], args->rows, args->vectors, args->a_stride};
    matrix b = {at->inputs[AB_MATMUL_B], args->columns, args->vectors, args->b_stride};
    matrix residual = {at->inputs[AB_MATMUL_RESIDUAL], args->rows, row_vectors,
                       args->residual_stride / halves.vector_width};
    matrix output = {at->output, args->rows, row_vectors, row_vectors};

    *maps = (ab_gemm_tensor_maps){0};
    AB_TRY(gemm.convolution ? encode_im2col(cuda, of, a.start, args, shape.rows, &maps->a)
                            : encode_tiled(cuda, of, a, shape.rows, &maps->a));
    AB_TRY(encode_tiled(cuda, of, b, shape.columns, &maps->b));
    if (args->tma_epilogue && residual.start)
        AB_TRY(encode_tiled(cuda, halves, residual, shape.rows, &maps->residual));
    return args->tma_epilogue ? encode_tiled(cuda, halves, output, AB_WARP_ROWS, &maps->output) : AB_OK;
}
