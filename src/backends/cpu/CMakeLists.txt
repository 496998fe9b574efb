file(GLOB sources CONFIGURE_DEPENDS *.c kernels/*.c)
list(APPEND sources simd/portable.c)
if(CMAKE_SYSTEM_PROCESSOR MATCHES "^(x86_64|AMD64|amd64)$" AND CMAKE_SIZEOF_VOID_P EQUAL 8)
  list(APPEND sources simd/avx2.c simd/avx512.c)
  set_source_files_properties(simd/avx2.c PROPERTIES COMPILE_OPTIONS "-mavx2;-mfma")
  set_source_files_properties(simd/avx512.c PROPERTIES COMPILE_OPTIONS "-mavx512f;-mfma")
elseif(CMAKE_SYSTEM_PROCESSOR MATCHES "^(aarch64|arm64|ARM64)$" AND CMAKE_SIZEOF_VOID_P EQUAL 8)
  list(APPEND sources simd/neon.c)
endif()
abreast_layer(cpu SOURCES ${sources} USES primitives)
# A compiler that fused multiplies and adds where it liked could round a loop's tail unlike its body. Kernels run with
# traps masked, and a loop with a choice in it is vectorised only if the compiler knows that.
target_compile_options(ab_cpu_objects PRIVATE -ffp-contract=off -fno-math-errno -fno-trapping-math -ftree-vectorize)
