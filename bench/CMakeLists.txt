if(APPLE) # it reads /proc, and sets the slack of Linux's timers
  return()
endif()

add_executable(bench_traffic traffic/arrivals.c traffic/lengths.c traffic/lone.c traffic/main.c
                             traffic/window.c)
target_link_libraries(bench_traffic PRIVATE abreast_command_parts m)
add_executable(bench_steps steps.c)
target_link_libraries(bench_steps PRIVATE abreast_command_parts)
set_target_properties(bench_traffic bench_steps PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/bench)

if(CMAKE_SYSTEM_PROCESSOR STREQUAL x86_64)
  add_library(avx2_only MODULE avx2_only.c)
endif()
