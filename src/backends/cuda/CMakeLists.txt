set(oldest_nvcc 12.3)

# Sets `nvcc` and `cuda_headers` in the caller if a toolkit will do, and else says why not.
function(find_toolkit)
  find_program(ABREAST_NVCC nvcc PATHS ENV CUDA_HOME ENV CUDA_PATH /usr/local/cuda PATH_SUFFIXES bin)
  if(NOT ABREAST_NVCC)
    message(STATUS "Building for the CPU only: nvcc was not found")
    return()
  endif()
  execute_process(COMMAND ${ABREAST_NVCC} --version OUTPUT_VARIABLE banner ERROR_QUIET)
  if(NOT banner MATCHES "release ([0-9.]+)" OR CMAKE_MATCH_1 VERSION_LESS oldest_nvcc)
    message(STATUS "Building for the CPU only: ${ABREAST_NVCC} is not version ${oldest_nvcc} or later")
    return()
  endif()
  get_filename_component(real_nvcc ${ABREAST_NVCC} REALPATH)
  get_filename_component(bin ${real_nvcc} DIRECTORY)
  find_path(ABREAST_CUDA_HEADERS cudaTypedefs.h
            HINTS ${bin}/../include ${bin}/../targets/${CMAKE_SYSTEM_PROCESSOR}-linux/include)
  # nvcc needs a C++ compiler of a version that it knows.
  execute_process(COMMAND ${ABREAST_NVCC} -E -x cu /dev/null RESULT_VARIABLE failed OUTPUT_QUIET ERROR_VARIABLE cause)
  if(failed OR NOT ABREAST_CUDA_HEADERS)
    message(STATUS "Building for the CPU only: ${ABREAST_NVCC} does not work, or lacks its headers. ${cause}")
    return()
  endif()
  set(nvcc ${ABREAST_NVCC} PARENT_SCOPE)
  set(cuda_headers ${ABREAST_CUDA_HEADERS} PARENT_SCOPE)
endfunction()

if(ABREAST_MOCK_GPU)
  abreast_layer(cuda SOURCES ${PROJECT_SOURCE_DIR}/tests/device/mock_gpu.c USES cpu)
  target_compile_definitions(ab_cuda_objects PRIVATE mock_gpu_backend=ab_cuda_backend)
  return()
endif()
if(ABREAST_CUDA)
  find_toolkit()
endif()
if(NOT nvcc)
  abreast_layer(cuda SOURCES absent.c USES primitives)
  return()
endif()

file(GLOB kernel_headers kernels/*.h kernels/*.cuh)
foreach(header chunks expression primitive)
  list(APPEND kernel_headers ${PROJECT_SOURCE_DIR}/src/primitives/${header}.h)
endforeach()

# Most images hold machine code for sm_80 and sm_90 (with that chip's own instructions), and PTX that the driver
# compiles for later chips.
set(hopper -gencode=arch=compute_90a,code=sm_90a)
set(all_chips -gencode=arch=compute_80,code=sm_80 ${hopper} -gencode=arch=compute_90,code=compute_90)

function(add_image name source)
  set(image ${CMAKE_CURRENT_BINARY_DIR}/${name}.fatbin)
  add_custom_command(
    OUTPUT ${image}
    COMMAND ${nvcc} -fatbin -std=c++17 -Xfatbin=-compress-all $<$<BOOL:${ABREAST_WERROR}>:-Werror=all-warnings>
            -I${PROJECT_SOURCE_DIR}/include -I${PROJECT_SOURCE_DIR}/src ${ARGN}
            -o ${image} ${CMAKE_CURRENT_SOURCE_DIR}/kernels/${source}.cu
    DEPENDS kernels/${source}.cu ${kernel_headers}
    COMMENT "Building CUDA kernels ${name}"
    COMMAND_EXPAND_LISTS VERBATIM)
  set(images ${images} ${image} PARENT_SCOPE)
endfunction()

add_image(product_f32 product ${all_chips} -DAB_MATH=float)
foreach(math f16 bf16 tf32)
  add_image(product_${math} product ${all_chips} -DAB_MATH=${math})
endforeach()
foreach(math f16 bf16)
  add_image(bulk_${math} bulk_product ${hopper} -DAB_MATH=${math})
endforeach()
foreach(name few_rows direct_product attention rows window reduce elementwise movement transfer)
  add_image(${name} ${name} ${all_chips})
endforeach()
set_source_files_properties(catalog.c PROPERTIES OBJECT_DEPENDS "${images}"
                            COMPILE_DEFINITIONS AB_IMAGE_FOLDER="${CMAKE_CURRENT_BINARY_DIR}")

abreast_layer(cuda USES primitives SOURCES
  api.c backend.c catalog.c chain.c driver.c launch.c maps.c plan.c plan_attention.c plan_elementwise.c plan_folds.c
  plan_movement.c plan_product.c program.c queue.c thin.c tiling.c)
target_include_directories(ab_cuda_objects SYSTEM PRIVATE ${cuda_headers})
# Only this layer's own tests need the toolkit's headers.
set_target_properties(ab_cuda PROPERTIES CUDA_HEADERS ${cuda_headers})
