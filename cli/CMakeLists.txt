# What the command shares with the benchmarks.
add_library(abreast_command_parts STATIC console.c crew.c digest.c generator.c histogram.c npy.c options.c request.c)
target_compile_definitions(abreast_command_parts PUBLIC _POSIX_C_SOURCE=200809L)
target_include_directories(abreast_command_parts INTERFACE ${CMAKE_CURRENT_SOURCE_DIR})
target_link_libraries(abreast_command_parts PUBLIC abreast_static)

# The objects stand apart so that tests can link them with a sabotaged library.
add_library(abreast_command_objects OBJECT bench.c doctor.c main.c profile.c run.c stress.c)
target_link_libraries(abreast_command_objects PUBLIC abreast_command_parts)

add_executable(abreast_command)
target_link_libraries(abreast_command PRIVATE abreast_command_objects)
set_target_properties(abreast_command PROPERTIES OUTPUT_NAME abreast
                                                 RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/bin)
