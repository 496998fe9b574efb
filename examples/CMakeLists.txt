add_executable(example_minimal minimal.c)
target_link_libraries(example_minimal PRIVATE abreast)
