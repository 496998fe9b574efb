file(GLOB sources CONFIGURE_DEPENDS *.c)
abreast_test(conformance SOURCES ${sources} USES cpu cuda vulkan BACKENDS cpu cuda vulkan)

function(conformance_on_cpu name)
  add_test(NAME conformance.cpu.${name} COMMAND test_conformance cpu ${ARGN})
  set_tests_properties(conformance.cpu.${name} PROPERTIES TIMEOUT 300 SKIP_RETURN_CODE 77 LABELS cpu)
endfunction()

if(ABREAST_SANITIZE MATCHES thread)
  # All of the arithmetic would take minutes here. These are the driver's tests, and for each primitive one with cases
  # large enough to be shared among threads.
  conformance_on_cpu(threads streams_ events_ transfers_ launch_ refused_ copy_edges gather_faults
                     elementwise_broadcasts matmul_long_sums conv_reproducible pool_ attention_reproducible folds_many
                     scatter_faults sort_ scan_ integer_matmul_batches weight_only_rows recurrent_ varlen_workload segmented_workload
                     paged_long)
else()
  # Each set of kernels by itself. One that this machine cannot run is reported as skipped.
  foreach(isa portable neon avx2 avx512)
    conformance_on_cpu(${isa})
    set_tests_properties(conformance.cpu.${isa} PROPERTIES ENVIRONMENT ABREAST_CPU_ISA=${isa})
  endforeach()
  foreach(isa avx_vnni amx) # these have only dot products of their own
    conformance_on_cpu(${isa} integer_ bfloat16_)
    set_tests_properties(conformance.cpu.${isa} PROPERTIES ENVIRONMENT ABREAST_CPU_ISA=${isa})
  endforeach()
endif()

# Under a sanitizer, the runs above stand in for the plain one.
if(ABREAST_SANITIZE)
  set_tests_properties(conformance.cpu PROPERTIES DISABLED TRUE)
endif()
