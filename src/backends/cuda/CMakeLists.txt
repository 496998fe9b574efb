include(toolkit.cmake)

if(ABREAST_MOCK_GPU)
  abreast_layer(cuda SOURCES ${PROJECT_SOURCE_DIR}/tests/device/mock_gpu.c USES cpu)
  target_compile_definitions(ab_cuda_objects PRIVATE mock_gpu_backend=ab_cuda_backend)
  return()
endif()
if(ABREAST_CUDA)
  find_cuda_toolkit(/usr/local)
else()
  set(cuda_absence "ABREAST_CUDA was OFF")
endif()
if(NOT nvcc)
  if(ABREAST_CUDA AND NOT APPLE)
    abreast_left_out(CUDA "${cuda_absence}. Set CUDA_HOME to a toolkit of version ${oldest_cuda} or later that the driver supports")
  endif()
  abreast_layer(cuda SOURCES absent.c USES primitives)
  target_compile_definitions(ab_cuda_objects PRIVATE AB_CUDA_ABSENCE="${cuda_absence}")
  return()
endif()

# Each image is compiled for the targets of kernels/catalog.h. A cubin also serves later chips of its major version, but
# not Jetson's (sm_87 and sm_110), which exist only beside Arm processors. The driver compiles the PTX for the rest.
set(sm75_code compute_75 sm_75)
set(sm80_code compute_80 sm_80)
set(sm90_code compute_90)
set(sm90a_code sm_90a)
if(nvcc_version VERSION_GREATER_EQUAL 12.8)
  list(APPEND sm90_code sm_100 sm_120)
endif()
if(CMAKE_SYSTEM_PROCESSOR MATCHES "aarch64")
  list(APPEND sm80_code sm_87)
  if(nvcc_version VERSION_GREATER_EQUAL 13.0)
    list(APPEND sm90_code sm_110)
  endif()
endif()
set(from_sm80 sm80 sm90 sm90a)
set(from_sm75 sm75 ${from_sm80})

file(GLOB_RECURSE kernel_headers kernels/*.cuh)
list(APPEND kernel_headers kernels/params.h kernels/e4m3.h ${PROJECT_SOURCE_DIR}/src/backends/gpu/vectors.h
     ${PROJECT_SOURCE_DIR}/src/primitives/expression.h ${PROJECT_SOURCE_DIR}/src/primitives/primitive.h
     ${PROJECT_SOURCE_DIR}/src/primitives/page_table.h)

# add_image(NAME SOURCE TARGETS [nvcc's flags]) makes NAME_TARGET.fatbin for each target, and adds them to `images`.
function(add_image name source targets)
  foreach(target ${targets})
    set(image ${CMAKE_CURRENT_BINARY_DIR}/${name}_${target}.fatbin)
    string(REPLACE sm compute_ architecture ${target})
    if(${target}_architecture)
      set(architecture ${${target}_architecture})
    endif()
    list(JOIN ${target}_code "," code)
    add_custom_command(
      OUTPUT ${image}
      COMMAND ${nvcc} -fatbin -std=c++17 -Xfatbin=-compress-all $<$<BOOL:${ABREAST_WERROR}>:-Werror=all-warnings>
              -I${PROJECT_SOURCE_DIR}/include -I${PROJECT_SOURCE_DIR}/src -arch=${architecture} -code=${code} ${ARGN}
              -o ${image} ${CMAKE_CURRENT_SOURCE_DIR}/kernels/${source}.cu
      DEPENDS kernels/${source}.cu ${kernel_headers}
      COMMENT "Building CUDA kernels ${name} for ${target}"
      COMMAND_EXPAND_LISTS VERBATIM)
    list(APPEND images ${image})
  endforeach()
  set(images ${images} PARENT_SCOPE)
endfunction()

add_image(gemm_f32 gemm/gemm_sm80 "${from_sm75}" -DAB_MATH=float)
add_image(gemm_bf16 gemm/gemm_sm80 "${from_sm75}" -DAB_MATH=bf16)
add_image(gemm_f16 gemm/gemm_sm80 "${from_sm75}" -DAB_MATH=f16)
add_image(gemm_tf32 gemm/gemm_sm80 "${from_sm80}" -DAB_MATH=tf32)
add_image(tma_tf32 gemm/gemm_sm90_tma sm90a -DAB_MATH=tf32)
set(tf32x3 -DAB_MATH=tf32x3 -DAB_TF32X3)
add_image(gemm_tf32x3 gemm/gemm_sm80 "${from_sm80}" ${tf32x3})
add_image(tma_tf32x3 gemm/gemm_sm90_tma sm90a ${tf32x3})
add_image(flash_tf32x3 attention/flash_sm80 "${from_sm80}" ${tf32x3})
set(f16_targets ${from_sm75})
set(bf16_targets ${from_sm80})
foreach(math f16 bf16)
  add_image(gemm_skinny_${math} gemm/gemm_skinny "${${math}_targets}" -DAB_MATH=${math})
  add_image(flash_${math} attention/flash_sm80 "${${math}_targets}" -DAB_MATH=${math})
  add_image(paged_${math} attention/paged_mma "${${math}_targets}" -DAB_MATH=${math})
  add_image(tma_${math} gemm/gemm_sm90_tma sm90a -DAB_MATH=${math})
  add_image(wgmma_flash_${math} attention/flash_sm90 sm90a -DAB_MATH=${math})
endforeach()
add_image(plain_attention attention/plain "${from_sm75}")
add_image(paged_scalar attention/paged_scalar "${from_sm75}")
add_image(attention_summary attention/summary "${from_sm75}")
add_image(elementwise elementwise/general "${from_sm75}")
add_image(vector_elementwise elementwise/vectorized "${from_sm75}")
add_image(vector_reduce reduce/vectorized "${from_sm75}")
foreach(source gemm/gemv reduce/rowwise reduce/reduce reduce/scan conv/window conv/depthwise copy/copy copy/transfer
               gemm/strided gemm/integer_operands gemm/weight_only elementwise/affine sort/sort sort/scatter
               recurrent/recurrent)
  get_filename_component(name ${source} NAME)
  add_image(${name} ${source} "${from_sm75}")
endforeach()
add_image(gemm_int8 gemm/gemm_sm80 "${from_sm75}" -DAB_MATH=u8 -DAB_INTEGER)
add_image(tma_int8 gemm/gemm_sm90_tma sm90a -DAB_MATH=u8)
add_image(tma_e4m3 gemm/gemm_sm90_tma sm90a -DAB_MATH=e4m3 -DAB_E4M3)
# Of the chips that run sm_80 code, only sm_89 has FP8. Its instruction came with nvcc 12.4, and an older one makes
# an image that is never loaded.
set(e4m3 -DAB_MATH=f16 -DAB_E4M3)
if(nvcc_version VERSION_GREATER_EQUAL 12.4)
  set(e4m3 -DAB_MATH=e4m3 -DAB_E4M3)
endif()
set(sm80_architecture compute_89)
set(sm80_code compute_89 sm_89)
add_image(gemm_e4m3 gemm/gemm_sm80 "sm80;sm90" ${e4m3})
set_source_files_properties(kernels/catalog.c PROPERTIES OBJECT_DEPENDS "${images}"
                            COMPILE_DEFINITIONS AB_IMAGE_FOLDER="${CMAKE_CURRENT_BINARY_DIR}")

file(GLOB sources CONFIGURE_DEPENDS driver/*.c select/*.c)
abreast_layer(cuda USES gpu SOURCES backend.c kernel_sequence.c launch.c kernels/catalog.c ${sources})
target_include_directories(ab_cuda_objects SYSTEM PRIVATE ${cuda_headers})
# Only this layer's own tests need the toolkit.
set_target_properties(ab_cuda PROPERTIES CUDA_HEADERS ${cuda_headers} NVCC ${nvcc})
