# Builds of the command whose calls to ab_model_run are sabotaged, to show that `abreast stress` notices.
foreach(sabotage flipped_bit refused_request one_lock)
  add_executable(abreast_with_${sabotage} sabotage/${sabotage}.c)
  target_link_libraries(abreast_with_${sabotage} PRIVATE abreast_command_objects)
  target_link_options(abreast_with_${sabotage} PRIVATE -Wl,--wrap=ab_model_run)
  set_target_properties(abreast_with_${sabotage} PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/tests)
endforeach()
