find_library(CMOCKA cmocka REQUIRED)
if(ABREAST_SANITIZE)
  add_compile_definitions(AB_SANITIZED=1)
endif()

set(vulkan_complaint "Validation (Error|Warning)") # from Khronos's layer, where the environment turns it on

# abreast_test(NAME SOURCES ... USES layer ... [BACKENDS cpu cuda vulkan])
# With BACKENDS the program runs once for each, with the name as its argument, and exits with 77 if that device is
# missing, which CTest reports as skipped. The label is the back end's name.
function(abreast_test name)
  cmake_parse_arguments(test "" "" "SOURCES;USES;BACKENDS" ${ARGN})
  add_executable(test_${name} ${test_SOURCES})
  list(TRANSFORM test_USES PREPEND ab_)
  target_link_libraries(test_${name} PRIVATE ${test_USES} ${CMOCKA})
  target_include_directories(test_${name} PRIVATE ${PROJECT_SOURCE_DIR}/tests)
  set_target_properties(test_${name} PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/tests)
  set(cost 0)
  if(name MATCHES "^(engine_threads|import|streams)$") # the longest, which CTest then starts first
    set(cost 1)
  endif()
  if(NOT test_BACKENDS)
    add_test(NAME ${name} COMMAND test_${name})
    set_tests_properties(${name} PROPERTIES TIMEOUT 300 COST ${cost})
  endif()
  foreach(backend ${test_BACKENDS})
    add_test(NAME ${name}.${backend} COMMAND test_${name} ${backend})
    set_tests_properties(${name}.${backend} PROPERTIES TIMEOUT 600 COST ${cost} SKIP_RETURN_CODE 77 LABELS ${backend}
                         FAIL_REGULAR_EXPRESSION ${vulkan_complaint})
  endforeach()
endfunction()

set(suites base conformance cpu cuda device engine fuzz vulkan)
if(NOT ABREAST_SANITIZE MATCHES thread) # these start no threads
  list(APPEND suites graph onnx)
endif()
if(APPLE) # Apple's compiler has no libFuzzer
  list(REMOVE_ITEM suites fuzz)
endif()
foreach(suite ${suites})
  add_subdirectory(${suite})
endforeach()
