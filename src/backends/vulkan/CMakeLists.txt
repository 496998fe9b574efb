# The host side needs Vulkan's headers, and the kernels a GLSL compiler. Nothing is linked.
if(ABREAST_VULKAN)
  set(places HINTS ENV VULKAN_SDK ${PROJECT_SOURCE_DIR}/build-glslang) # scripts/setup.sh makes the second
  find_program(ABREAST_GLSLANG glslangValidator ${places} PATH_SUFFIXES bin)
  find_path(ABREAST_VULKAN_HEADERS vulkan/vulkan_core.h ${places} PATH_SUFFIXES include)
endif()

# Whether the compiler knows everything that a kernel uses, and the headers have `macro`.
function(can_build kernel macro result)
  execute_process(COMMAND ${compile} -o ${CMAKE_CURRENT_BINARY_DIR}/trial.spv shaders/${kernel}.comp
                  WORKING_DIRECTORY ${CMAKE_CURRENT_SOURCE_DIR} RESULT_VARIABLE failed OUTPUT_QUIET ERROR_QUIET)
  file(STRINGS ${ABREAST_VULKAN_HEADERS}/vulkan/vulkan_core.h defined REGEX "^#define ${macro} ")
  if(defined AND NOT failed)
    set(${result} ON PARENT_SCOPE)
  endif()
endfunction()

# -g0 leaves out the kernels' names, which could clash with Metal's own once they are translated.
set(compile ${ABREAST_GLSLANG} --quiet -g0 -V --target-env vulkan1.2)
if(ABREAST_VULKAN AND ABREAST_GLSLANG AND ABREAST_VULKAN_HEADERS)
  can_build(copy VK_VERSION_1_3 usable)
  can_build(gemm_cooperative VK_KHR_cooperative_matrix cooperative)
endif()
if(NOT cooperative) # the next build searches again, and so finds newer tools
  foreach(tool ABREAST_GLSLANG ABREAST_VULKAN_HEADERS)
    set(${tool} ${${tool}})
    unset(${tool} CACHE)
  endforeach()
endif()
if(NOT usable)
  if(ABREAST_VULKAN)
    abreast_left_out(Vulkan "install glslang 12 and the headers of Vulkan 1.3 (on Debian, glslang-tools and libvulkan-dev)")
  endif()
  abreast_layer(vulkan SOURCES absent.c USES primitives)
  return()
endif()

file(GLOB kernels CONFIGURE_DEPENDS RELATIVE ${CMAKE_CURRENT_SOURCE_DIR}/shaders shaders/*.comp)
list(TRANSFORM kernels REPLACE "[.]comp$" "")
if(NOT cooperative)
  list(FILTER kernels EXCLUDE REGEX cooperative)
endif()
if(NOT cooperative AND NOT APPLE) # MoltenVK never gets them
  string(CONCAT matrices_remedy "install glslang 13 and the headers of Vulkan 1.3.255, or set VULKAN_SDK to a folder "
                                "that has them, such as LunarG's SDK (make fetches them if micromamba is installed)")
  abreast_left_out("Vulkan's cooperative matrices, which make float16 much faster" "${matrices_remedy}")
endif()
file(GLOB included CONFIGURE_DEPENDS shaders/*.glsl shaders/*.h)
foreach(kernel ${kernels})
  set(source ${CMAKE_CURRENT_SOURCE_DIR}/shaders/${kernel}.comp)
  set(stem ${CMAKE_CURRENT_BINARY_DIR}/${kernel})
  add_custom_command(
    OUTPUT ${stem}.spv ${stem}.words
    COMMAND ${compile} -o ${stem}.spv ${source}
    COMMAND ${compile} -x -o ${stem}.words ${source}
    DEPENDS ${source} ${included} ${ABREAST_GLSLANG}
    COMMENT "Building Vulkan kernel ${kernel}"
    VERBATIM)
  list(APPEND words ${stem}.words)
endforeach()

file(GLOB_RECURSE sources CONFIGURE_DEPENDS *.c)
list(FILTER sources EXCLUDE REGEX absent.c)
abreast_layer(vulkan USES gpu SOURCES ${sources} ${words})
target_include_directories(ab_vulkan_objects PRIVATE ${CMAKE_CURRENT_BINARY_DIR})
# The folder may hold a whole system's headers, of which the compiler should see only these.
file(MAKE_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR}/headers)
foreach(folder vulkan vk_video)
  file(CREATE_LINK ${ABREAST_VULKAN_HEADERS}/${folder} ${CMAKE_CURRENT_BINARY_DIR}/headers/${folder} SYMBOLIC)
endforeach()
set(options -DVK_NO_PROTOTYPES "SHELL:-isystem ${CMAKE_CURRENT_BINARY_DIR}/headers" $<$<BOOL:${cooperative}>:-DAB_VULKAN_COOPERATIVE>)
target_compile_options(ab_vulkan_objects PRIVATE ${options})
set_target_properties(ab_vulkan PROPERTIES PRIVATE_OPTIONS "${options}" KERNELS "${kernels}"
                                           MATRICES_REMEDY "${matrices_remedy}")
