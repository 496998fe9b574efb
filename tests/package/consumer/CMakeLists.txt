# A project outside the checkout. It finds an installed Abreast or, given ABREAST_SOURCE, builds its own.
cmake_minimum_required(VERSION 3.18)
project(consumer LANGUAGES C CXX)

if(ABREAST_SOURCE)
  include(FetchContent)
  FetchContent_Declare(abreast SOURCE_DIR ${ABREAST_SOURCE})
  FetchContent_MakeAvailable(abreast)
else()
  find_package(abreast 0.1 REQUIRED)
endif()

foreach(library abreast abreast_static)
  add_executable(c_with_${library} minimal.c)
  add_executable(cpp_with_${library} threads.cpp)
  target_link_libraries(c_with_${library} PRIVATE abreast::${library})
  target_link_libraries(cpp_with_${library} PRIVATE abreast::${library})
endforeach()
