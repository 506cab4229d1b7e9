# Most of the time that a C++ file takes to compile goes into other libraries' headers, so sets of
# them are compiled once. scripts/tidy has Clang do the same.

set(SPARSED_BASE_HEADERS
  <algorithm> <chrono> <filesystem> <functional> <map> <memory> <mutex> <optional> <span> <string>
  <vector> <fmt/format.h> <fmt/ranges.h> <absl/status/statusor.h> <absl/functional/function_ref.h>)

# sparsed_precompile(NAME [HEADERS header...] [LIBRARIES target...] [OPTIONS flag...] FOR target...)
# Compiles the base headers and HEADERS for those of the targets that exist. They must all have the
# OPTIONS and link the LIBRARIES, or the compiler will not take the result.
function(sparsed_precompile name)
  cmake_parse_arguments(ARG "" "" "HEADERS;LIBRARIES;OPTIONS;FOR" ${ARGN})
  set(owner sparsed_${name}_headers)
  file(CONFIGURE OUTPUT empty.cc CONTENT "")
  add_library(${owner} OBJECT EXCLUDE_FROM_ALL ${CMAKE_CURRENT_BINARY_DIR}/empty.cc)
  target_link_libraries(${owner} PRIVATE fmt::fmt absl::statusor ${ARG_LIBRARIES})
  target_compile_options(${owner} PRIVATE ${ARG_OPTIONS})
  target_precompile_headers(${owner} PRIVATE ${SPARSED_BASE_HEADERS} ${ARG_HEADERS})
  set_property(TARGET ${owner} PROPERTY CXX_COMPILER_LAUNCHER
               sh ${PROJECT_SOURCE_DIR}/cmake/remove-old-header.sh ${CMAKE_CXX_COMPILER_LAUNCHER})
  foreach(target IN LISTS ARG_FOR)
    if(TARGET ${target})
      target_precompile_headers(${target} REUSE_FROM ${owner})
    endif()
  endforeach()
endfunction()

sparsed_precompile(base
  FOR sparsed_core sparsed_runtime sparsed_cpu sparsed_kernels sparsed_cuda sparsed_formats
      sparsed_generate)
sparsed_precompile(message HEADERS <sparsed/v1/service.pb.h> LIBRARIES sparsed::messages
  FOR sparsed_observe sparsed_store sparsed_exec sparsed_operations)
sparsed_precompile(grpc HEADERS <grpcpp/grpcpp.h> <sparsed/v1/service.grpc.pb.h>
  LIBRARIES sparsed::stubs FOR sparsed_rpc sparsed_membership sparsed_client sparsed_bench fuzz_targets)
sparsed_precompile(cli HEADERS <CLI/CLI.hpp> <nlohmann/json.hpp> <sparsed/v1/service.pb.h>
  LIBRARIES sparsed::stubs OPTIONS -O0
  FOR sparsectl galerkin heat kalman pagerank prune solve triangles)
if(SPARSED_TESTS)
  sparsed_precompile(test HEADERS <random> <gmock/gmock.h> LIBRARIES GTest::gmock OPTIONS -O0
    FOR kernels_test formats_test)
  sparsed_precompile(server_test HEADERS <future> <random> <gmock/gmock.h> <sparsed/v1/service.pb.h>
    LIBRARIES GTest::gmock sparsed::messages OPTIONS -O0 FOR server_test)
endif()
