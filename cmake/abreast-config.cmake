# find_package(abreast) gives the targets abreast::abreast, which is shared, and abreast::abreast_static.
include(CMakeFindDependencyMacro)
find_dependency(Threads)
include(${CMAKE_CURRENT_LIST_DIR}/abreast-targets.cmake)
