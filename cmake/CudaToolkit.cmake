# Refuses a CMAKE_CUDA_COMPILER that is too old, and picks CMAKE_CUDA_ARCHITECTURES if none are set.
# It runs before CMake tries the compiler, which would fail with no word of the cause.

execute_process(COMMAND ${CMAKE_CUDA_COMPILER} --version OUTPUT_VARIABLE nvcc_banner)
if(NOT nvcc_banner MATCHES "release ([0-9]+\\.[0-9]+)")
  message(FATAL_ERROR "${CMAKE_CUDA_COMPILER} is not a working nvcc.")
endif()
set(nvcc_version ${CMAKE_MATCH_1})
# Older ones cannot assemble the kernels for Hopper, or serialize their wgmma.
if(nvcc_version VERSION_LESS 12.6)
  message(FATAL_ERROR
    "sparsed needs CUDA 12.6 or later, and ${CMAKE_CUDA_COMPILER} is ${nvcc_version}. Name a newer "
    "one with -DCMAKE_CUDA_COMPILER=PATH, or build for the CPU alone with -DSPARSED_CUDA=OFF.")
endif()

if(NOT CMAKE_CUDA_ARCHITECTURES)
  set(CMAKE_CUDA_ARCHITECTURES 80 89-real 90a-real)
  if(nvcc_version VERSION_GREATER_EQUAL 12.8)
    list(APPEND CMAKE_CUDA_ARCHITECTURES 100-real 120-real)
  endif()
endif()
message(STATUS "CUDA ${nvcc_version}, for the architectures ${CMAKE_CUDA_ARCHITECTURES}")
