get_target_property(cuda_headers ab_cuda CUDA_HEADERS)
if(NOT cuda_headers)
  abreast_test(cuda_absent SOURCES test_absent.c USES cuda)
  return()
endif()
include_directories(SYSTEM ${cuda_headers})

abreast_test(cuda_plans SOURCES test_plans.c USES cuda)

# The mock has the real library's name. Being linked in, it is what the back end finds when it asks for that
# name; the old kind of search path keeps LD_LIBRARY_PATH from putting a real driver in its place.
add_library(mock_driver SHARED mock_driver.c mock_holds.c)
set_target_properties(mock_driver PROPERTIES OUTPUT_NAME cuda SOVERSION 1)
target_include_directories(mock_driver PRIVATE ${PROJECT_SOURCE_DIR}/include ${PROJECT_SOURCE_DIR}/src)
target_link_libraries(mock_driver PRIVATE Threads::Threads)
target_compile_options(mock_driver PRIVATE -Wno-unused-parameter)
abreast_test(cuda_driver SOURCES test_driver.c USES cuda)
target_link_libraries(test_cuda_driver PRIVATE mock_driver)
target_link_options(test_cuda_driver PRIVATE -Wl,--disable-new-dtags)
