if(APPLE) # its linker has no --wrap
  return()
endif()

# Builds of the command whose calls to ab_model_run are sabotaged, to show that `abreast stress` and
# `abreast doctor --check` notice.
foreach(sabotage flipped_bit refused_request one_lock faulty_driver)
  add_executable(abreast_with_${sabotage} sabotage/${sabotage}.c)
  target_link_libraries(abreast_with_${sabotage} PRIVATE abreast_command_objects)
  target_link_options(abreast_with_${sabotage} PRIVATE -Wl,--wrap=ab_model_run)
  set_target_properties(abreast_with_${sabotage} PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/tests)
endforeach()
target_link_options(abreast_with_faulty_driver PRIVATE -Wl,--wrap=ab_device_description)

if(TARGET abreast_server)
  add_executable(abreast_rigged_server sabotage/rigged_server.c ${PROJECT_SOURCE_DIR}/cli/serve/main.c)
  target_include_directories(abreast_rigged_server PRIVATE ${PROJECT_SOURCE_DIR}/src)
  target_link_libraries(abreast_rigged_server PRIVATE abreast_server_parts)
  target_link_options(abreast_rigged_server PRIVATE -Wl,--wrap=ab_model_load,--wrap=ab_device_health,--wrap=ab_mapping_open)
  set_target_properties(abreast_rigged_server PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/tests)
endif()
