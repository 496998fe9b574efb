get_target_property(kernels ab_vulkan KERNELS)
if(NOT kernels)
  return()
endif()

abreast_test(vulkan_driver SOURCES test_driver.c USES engine_testing BACKENDS vulkan)
abreast_test(vulkan_memory SOURCES test_memory.c USES engine_testing BACKENDS vulkan)
abreast_test(vulkan_disk_cache SOURCES test_disk_cache.c USES vulkan)
get_target_property(options ab_vulkan PRIVATE_OPTIONS)
foreach(test driver memory disk_cache)
  target_compile_options(test_vulkan_${test} PRIVATE ${options})
endforeach()

if(NOT APPLE) # it starts copies of itself through /proc
  abreast_test(vulkan_exits SOURCES test_exits.c USES engine_testing BACKENDS vulkan)
  target_compile_definitions(test_vulkan_exits PRIVATE LIBRARY_PATH="$<TARGET_FILE:abreast>")
  add_dependencies(test_vulkan_exits abreast)

  add_library(library_with_handler MODULE library_with_handler.c)
  abreast_test(vulkan_exit_order SOURCES test_exit_order.c USES base)
  target_compile_definitions(test_vulkan_exit_order PRIVATE LIBRARY_PATH="$<TARGET_FILE:library_with_handler>")
  add_dependencies(test_vulkan_exit_order library_with_handler)
endif()

# The layer's silence in the other tests means something only if it speaks here.
add_test(NAME vulkan_validation COMMAND test_vulkan_driver vulkan --without-barriers)
set_tests_properties(vulkan_validation PROPERTIES TIMEOUT 300 SKIP_RETURN_CODE 77 LABELS vulkan
                     PASS_REGULAR_EXPRESSION "${vulkan_complaint}[^\n]*SYNC-HAZARD")

# The ways of a device with one queue, memory that the host cannot reach, and no matrix units.
add_test(NAME conformance.vulkan.plain COMMAND test_conformance vulkan copies_ streams_ events_ transfers_
                                               matmul_edges matmul_many_rows matmul_reproducible conv_windows
                                               attention_masks)
set_tests_properties(conformance.vulkan.plain PROPERTIES TIMEOUT 600 SKIP_RETURN_CODE 77 LABELS vulkan
                     FAIL_REGULAR_EXPRESSION ${vulkan_complaint} ENVIRONMENT ABREAST_VULKAN_WITHOUT=queues,mapping,matrices)

# Without the compilers for Apple's and AMD's GPUs, the tests below are disabled, unless they are required.
set(required "")
if(ABREAST_REQUIRE_SHADER_COMPILERS)
  set(required REQUIRED)
endif()

# MoltenVK translates kernels with SPIRV-Cross. It is never given those with cooperative matrices.
# The source must keep none of a kernel's names, and have no specialisation constant that became a macro. The
# constants are then Metal's function constants, so one translation serves every variant.
find_program(ABREAST_SPIRV_CROSS spirv-cross ${required})
list(FILTER kernels EXCLUDE REGEX cooperative)
foreach(kernel ${kernels})
  add_test(NAME vulkan_metal.${kernel}
           COMMAND ${ABREAST_SPIRV_CROSS} --msl --msl-version 20300 ${PROJECT_BINARY_DIR}/src/backends/vulkan/${kernel}.spv)
  set_tests_properties(vulkan_metal.${kernel} PROPERTIES LABELS vulkan PASS_REGULAR_EXPRESSION "kernel void main0"
                       FAIL_REGULAR_EXPRESSION "ab_vulkan_frame;SPIRV_CROSS_CONSTANT_ID"
                       DISABLED $<NOT:$<BOOL:${ABREAST_SPIRV_CROSS}>>)
endforeach()

# With RADV_FORCE_FAMILY, Mesa's driver compiles for a GPU that the machine does not have.
add_executable(test_vulkan_variants test_variants.c)
target_link_libraries(test_vulkan_variants PRIVATE ab_vulkan ${CMOCKA})
target_include_directories(test_vulkan_variants PRIVATE ${PROJECT_SOURCE_DIR}/tests)
set_target_properties(test_vulkan_variants PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/tests)
target_compile_options(test_vulkan_variants PRIVATE ${options})
find_file(ABREAST_RADV NAMES radeon_icd.${CMAKE_SYSTEM_PROCESSOR}.json radeon_icd.json PATHS /usr/share/vulkan/icd.d ${required})
foreach(family vega10 navi21)
  add_test(NAME vulkan_amd.${family} COMMAND test_vulkan_variants)
  set(environment RADV_FORCE_FAMILY=${family} VK_DRIVER_FILES=${ABREAST_RADV} VK_ICD_FILENAMES=${ABREAST_RADV}
                  VK_INSTANCE_LAYERS= MESA_SHADER_CACHE_DISABLE=true ABREAST_CACHE_DIR=)
  set_tests_properties(vulkan_amd.${family} PROPERTIES TIMEOUT 300 LABELS vulkan ENVIRONMENT "${environment}"
                       DISABLED $<NOT:$<BOOL:${ABREAST_RADV}>>)
endforeach()
