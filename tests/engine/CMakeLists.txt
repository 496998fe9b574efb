add_library(ab_engine_testing STATIC gate.c gated_steps.c groups.c jam.c models.c stateful.c)
target_include_directories(ab_engine_testing PUBLIC ${PROJECT_SOURCE_DIR}/tests)
target_link_libraries(ab_engine_testing PUBLIC ab_engine ab_device_support ab_onnx_writer)

foreach(suite run segments fallback merging queue callbacks slices cancel budget lanes enqueue bounce footprint
              failures threads trace variants states state_threads state_failures groups failover)
  abreast_test(engine_${suite} SOURCES test_${suite}.c USES engine_testing BACKENDS cpu cuda vulkan)
endforeach()
abreast_test(engine_policy SOURCES test_policy.c simulator.c USES engine_testing)
abreast_test(engine_function SOURCES test_function.c USES engine_testing)
abreast_test(autorelease SOURCES test_autorelease.c USES engine_testing)

if(APPLE) # the programs below look into Linux's loader and heap
  return()
endif()

abreast_test(engine_processes SOURCES test_processes.c USES engine_testing BACKENDS cpu cuda vulkan)
target_compile_definitions(test_engine_processes PRIVATE LIBRARY_PATH="$<TARGET_FILE:abreast>")
add_dependencies(test_engine_processes abreast)

add_executable(soak soak.c)
target_link_libraries(soak PRIVATE ab_engine_testing ${CMOCKA})
set_target_properties(soak PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/tests)

add_executable(bench_devices ${PROJECT_SOURCE_DIR}/bench/devices.c)
target_link_libraries(bench_devices PRIVATE ab_engine_testing ${CMOCKA})
set_target_properties(bench_devices PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/tests)
