find_package(Python 3.10 REQUIRED COMPONENTS Interpreter Development.Module)

add_library(abreast_python MODULE
  native/delivery.c native/device.c native/dlpack_in.c native/dlpack_out.c native/errors.c native/function.c
  native/gate.c native/load.c native/mailbox.c native/model.c native/module.c native/output.c native/pinned.c
  native/request.c native/run.c native/shutdown.c native/stream.c native/submit.c native/trace.c native/wait.c
  native/address.c native/digest.c native/members.c native/profile.c native/state.c native/variants.c)
target_link_libraries(abreast_python PRIVATE abreast_static Python::Module)
if(APPLE)
  file(GENERATE OUTPUT exports.txt CONTENT "_PyInit__native\n") # Zig's linker takes only a list
  target_link_options(abreast_python PRIVATE -Wl,-exported_symbols_list,${CMAKE_CURRENT_BINARY_DIR}/exports.txt)
else()
  target_link_options(abreast_python PRIVATE -Wl,--exclude-libs,ALL)
endif()

# A free-threaded Python, whose ABI tag is like cpython-314t, has no limited API.
if(Python_VERSION VERSION_GREATER_EQUAL 3.11 AND NOT Python_SOABI MATCHES "^cpython-[0-9]+t")
  target_compile_definitions(abreast_python PRIVATE Py_LIMITED_API=0x030b0000)
  set(abi abi3)
else()
  set(abi ${Python_SOABI})
endif()
set(package ${PROJECT_BINARY_DIR}/python/abreast)
set_target_properties(abreast_python PROPERTIES OUTPUT_NAME _native PREFIX "" SUFFIX .${abi}.so
                                                LIBRARY_OUTPUT_DIRECTORY ${package})

if(SKBUILD)
  install(TARGETS abreast_python DESTINATION abreast COMPONENT python)
  install(TARGETS abreast_command DESTINATION ${SKBUILD_SCRIPTS_DIR} COMPONENT python)
else()
  # Links to the sources beside the extension make <build>/python importable as it stands.
  file(GLOB_RECURSE sources CONFIGURE_DEPENDS RELATIVE ${CMAKE_CURRENT_SOURCE_DIR}/abreast abreast/*.py)
  file(MAKE_DIRECTORY ${package}/onnxruntime)
  foreach(source ${sources})
    file(CREATE_LINK ${CMAKE_CURRENT_SOURCE_DIR}/abreast/${source} ${package}/${source} SYMBOLIC)
  endforeach()
  # torch.compile finds its backends among the entry points of the packages on the path.
  file(STRINGS ${PROJECT_SOURCE_DIR}/pyproject.toml entry_point REGEX "^abreast = ")
  string(REPLACE "\"" "" entry_point "${entry_point}")
  file(WRITE ${package}.egg-info/entry_points.txt "[torch_dynamo_backends]\n${entry_point}\n")
  file(WRITE ${package}.egg-info/PKG-INFO "Metadata-Version: 2.1\nName: abreast\nVersion: ${PROJECT_VERSION}\n")
endif()
