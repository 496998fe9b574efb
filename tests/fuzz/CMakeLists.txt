# Only `make fuzz` links these as programs. Any other build just compiles them.
function(abreast_fuzzer name library)
  if(ABREAST_SANITIZE MATCHES fuzzer)
    add_executable(fuzz_${name} ${name}.c)
    target_link_options(fuzz_${name} PRIVATE -fsanitize=fuzzer)
  else()
    add_library(fuzz_${name} OBJECT ${name}.c)
  endif()
  target_link_libraries(fuzz_${name} PRIVATE ${library})
endfunction()

abreast_fuzzer(onnx ab_onnx)
abreast_fuzzer(npy abreast_command_parts)
abreast_fuzzer(load abreast_static)
