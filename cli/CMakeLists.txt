# The tests of single layers use this without the rest of the library.
add_library(ab_onnx_writer STATIC common/onnx_writer.c)
target_include_directories(ab_onnx_writer PUBLIC ${CMAKE_CURRENT_SOURCE_DIR} ${PROJECT_SOURCE_DIR}/include)

# What the command shares with the benchmarks.
file(GLOB sources CONFIGURE_DEPENDS common/*.c)
list(FILTER sources EXCLUDE REGEX onnx_writer.c)
add_library(abreast_command_parts STATIC ${sources})
target_compile_definitions(abreast_command_parts PUBLIC _POSIX_C_SOURCE=200809L)
target_include_directories(abreast_command_parts PUBLIC ${CMAKE_CURRENT_SOURCE_DIR})
target_link_libraries(abreast_command_parts PUBLIC abreast_static)

# The objects stand apart so that tests can link them with a sabotaged library.
file(GLOB sources CONFIGURE_DEPENDS check/*.c)
add_library(abreast_command_objects OBJECT main.c commands/bench.c commands/doctor.c commands/profile.c commands/run.c
                                           commands/stress.c commands/compare.c ${sources})
target_link_libraries(abreast_command_objects PUBLIC abreast_command_parts ab_onnx_writer)
get_target_property(remedy ab_vulkan MATRICES_REMEDY)
if(remedy)
  set_source_files_properties(commands/doctor.c PROPERTIES COMPILE_DEFINITIONS "AB_CLI_MATRICES_REMEDY=\"${remedy}\"")
endif()

add_executable(abreast_command)
target_link_libraries(abreast_command PRIVATE abreast_command_objects)
set_target_properties(abreast_command PROPERTIES OUTPUT_NAME abreast
                                                 RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/bin)

if(NOT CMAKE_SYSTEM_NAME STREQUAL Linux)
  message(STATUS "Not building the server, which needs Linux's epoll")
  target_sources(abreast_command_objects PRIVATE commands/no_server.c)
  return()
endif()
target_sources(abreast_command_objects PRIVATE commands/serve.c)

# The server is a program of its own, so that the command runs where the server's libraries are missing.
option(ABREAST_SERVER "Build the server if libmicrohttpd and Jansson are found" ON)
find_path(MICROHTTPD_HEADERS microhttpd.h)
find_path(JANSSON_HEADERS jansson.h)
find_library(MICROHTTPD microhttpd)
find_library(JANSSON jansson)
if(MICROHTTPD_HEADERS)
  file(STRINGS ${MICROHTTPD_HEADERS}/microhttpd.h microhttpd_is_recent REGEX "MHD_create_response_from_iovec")
endif()
if(NOT (ABREAST_SERVER AND microhttpd_is_recent AND JANSSON_HEADERS AND MICROHTTPD AND JANSSON))
  if(ABREAST_SERVER)
    abreast_left_out("The server"
                     "install libmicrohttpd 0.9.73 or later and Jansson (on Debian, libmicrohttpd-dev and libjansson-dev)")
  endif()
  return()
endif()

file(GLOB sources CONFIGURE_DEPENDS serve/*/*.c)
add_library(abreast_server_parts STATIC ${sources})
target_include_directories(abreast_server_parts SYSTEM PUBLIC ${MICROHTTPD_HEADERS} ${JANSSON_HEADERS})
target_link_libraries(abreast_server_parts PUBLIC abreast_command_parts ${MICROHTTPD} ${JANSSON} ${system_libraries})

add_executable(abreast_server serve/main.c)
target_link_libraries(abreast_server PRIVATE abreast_server_parts)
set_target_properties(abreast_server PROPERTIES OUTPUT_NAME abreast-serve
                                                RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/bin)
add_dependencies(abreast_command abreast_server)
if(SKBUILD)
  install(TARGETS abreast_server DESTINATION ${SKBUILD_SCRIPTS_DIR} COMPONENT python)
elseif(ABREAST_INSTALL)
  install(TARGETS abreast_server)
endif()
