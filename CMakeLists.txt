cmake_minimum_required(VERSION 3.25)
project(sparsed VERSION 0.1.0 LANGUAGES C CXX)

option(SPARSED_CUDA "Build the CUDA backend if nvcc is found" ON)
option(SPARSED_TESTS "Build the tests" ON)
option(SPARSED_WERROR "Treat compiler warnings as errors" OFF)

include(cmake/Toolchain.cmake)
include(cmake/Dependencies.cmake)
include(cmake/Targets.cmake)

add_subdirectory(kernels)
add_subdirectory(client)
add_subdirectory(benchmarks)
if(SPARSED_TESTS)
  enable_testing()
  add_subdirectory(tests)
endif()
