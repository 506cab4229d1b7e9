# Under the asan preset: what is optimised, what guides the fuzzers, and which checks are left out
# where they would only lengthen the build.
if(NOT SPARSED_ASAN)
  return()
endif()

function(sparsed_options_for)
  cmake_parse_arguments(ARG "" "" "TARGETS;OPTIONS" ${ARGN})
  foreach(target IN LISTS ARG_TARGETS)
    if(TARGET ${target})
      target_compile_options(${target} PRIVATE ${ARG_OPTIONS})
    endif()
  endforeach()
endfunction()

# The loops over elements, with their precompiled headers. All else is quickest to build at -O0.
sparsed_options_for(OPTIONS -O1
  TARGETS sparsed_base_headers sparsed_core sparsed_runtime sparsed_cpu sparsed_kernels
          sparsed_formats sparsed_generate)

# What -fsanitize=fuzzer-no-link adds. Clang would take that flag only if the precompiled headers,
# and so every target that shares them, had it too.
set(edges -fsanitize-coverage=inline-8bit-counters,pc-table)
set(comparisons ${edges},trace-cmp)
sparsed_options_for(OPTIONS ${comparisons}
  TARGETS sparsed_formats sparsed_store sparsed_exec sparsed_operations sparsed_kernels)
# A call for each comparison would make the kernels several times slower.
sparsed_options_for(OPTIONS ${edges} TARGETS sparsed_core sparsed_cpu)
file(GLOB parsers CONFIGURE_DEPENDS client/cli/job/*.cc proto/cpp/*.cc server/rpc/sizes.cc
     server/rpc/tokens.cc)
set_property(SOURCE ${parsers} DIRECTORY client proto server APPEND
             PROPERTY COMPILE_OPTIONS ${comparisons})

# These are mostly expansions of GoogleTest and CLI11, where checking each use of a pointer takes a
# third of the compiler's time.
sparsed_options_for(OPTIONS -fno-sanitize=alignment,function,null,pointer-overflow,vptr
  TARGETS client_test formats_test fuzz_targets kernels_test server_test sparsectl sparsed_main)
