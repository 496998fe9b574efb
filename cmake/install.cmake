# What `cmake --install` gives. Nothing in it names the prefix, so the tree can be moved.
include(CMakePackageConfigHelpers)
include(GNUInstallDirs)

install(DIRECTORY include/abreast TYPE INCLUDE)
install(TARGETS abreast abreast_static EXPORT abreast-targets INCLUDES DESTINATION ${CMAKE_INSTALL_INCLUDEDIR})
install(TARGETS abreast_command)

set(package_folder ${CMAKE_INSTALL_LIBDIR}/cmake/abreast)
write_basic_package_version_file(abreast-config-version.cmake COMPATIBILITY SameMajorVersion)
install(EXPORT abreast-targets NAMESPACE abreast:: DESTINATION ${package_folder})
install(FILES cmake/abreast-config.cmake ${PROJECT_BINARY_DIR}/abreast-config-version.cmake
        DESTINATION ${package_folder})

file(RELATIVE_PATH headers_from_libraries ${CMAKE_INSTALL_FULL_LIBDIR} ${CMAKE_INSTALL_FULL_INCLUDEDIR})
function(install_pkg_config name libs private_libs)
  configure_file(cmake/abreast.pc.in ${name}.pc @ONLY)
  install(FILES ${PROJECT_BINARY_DIR}/${name}.pc DESTINATION ${CMAKE_INSTALL_LIBDIR}/pkgconfig)
endfunction()

# `pkg-config --static` cannot make the linker choose the archive over the shared library beside it, so the archive
# has a file of its own.
set(system_flags "-pthread -ldl -lm")
install_pkg_config(abreast -labreast "${system_flags}")
if(APPLE)
  set(archive "\${libdir}/libabreast.a") # its linker has no -l:
else()
  set(archive -l:libabreast.a)
endif()
install_pkg_config(abreast-static "${archive} ${stay_mapped} ${system_flags}" "")
