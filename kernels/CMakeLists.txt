# Types and host arrays. Clients use these too, so nothing here depends on CUDA.
sparsed_library(core
  SOURCES core/allowance.cc core/cgroup.cc core/device.cc core/dtype.cc core/host_array.cc
          core/memory_budget.cc core/parallel.cc core/shape.cc core/shortage.cc core/text.cc
  PUBLIC absl::status absl::statusor absl::strings absl::function_ref fmt::fmt
  PRIVATE absl::cord TBB::tbb)

file(GLOB portable_sources CONFIGURE_DEPENDS portable/*.cc)
file(GLOB cpu_sources CONFIGURE_DEPENDS cpu/*.cc)
file(GLOB ops_sources CONFIGURE_DEPENDS ops/*.cc)
sparsed_library(cpu SOURCES ${cpu_sources} ${portable_sources} PUBLIC sparsed::core
  PRIVATE absl::flat_hash_set)

# The operations on the CPU backend alone, for clients, which never link CUDA.
sparsed_library(host_kernels SOURCES ${ops_sources} PUBLIC sparsed::cpu)

if(NOT SPARSED_WITH_CUDA)
  add_library(sparsed_kernels INTERFACE)
  target_link_libraries(sparsed_kernels INTERFACE sparsed::host_kernels)
  add_library(sparsed::kernels ALIAS sparsed_kernels)
  return()
endif()

file(GLOB_RECURSE cuda_sources CONFIGURE_DEPENDS cuda/*.cc cuda/*.cu vendor/*.cc)
# The portable kernels are compiled a second time, as CUDA.
foreach(source IN LISTS portable_sources)
  cmake_path(GET source STEM stem)
  file(CONFIGURE OUTPUT portable/${stem}.cu CONTENT "#include \"@source@\"\n")
  list(APPEND cuda_sources ${CMAKE_CURRENT_BINARY_DIR}/portable/${stem}.cu)
endforeach()
# Each of these folders' kernels are compiled as one file: reading their headers again for each file
# and each card would take longer than the kernels do.
foreach(folder blocksparse solvers spgemm spmv)
  file(GLOB_RECURSE parts CONFIGURE_DEPENDS cuda/${folder}/*.cu)
  list(REMOVE_ITEM cuda_sources ${parts})
  list(JOIN parts "\"\n#include \"" included)
  file(CONFIGURE OUTPUT ${folder}.cu CONTENT "#include \"@included@\"\n")
  list(APPEND cuda_sources ${CMAKE_CURRENT_BINARY_DIR}/${folder}.cu)
endforeach()
# Code for sm_89 is made from sm_80's PTX, which saves nvcc a pass.
if("80" IN_LIST CMAKE_CUDA_ARCHITECTURES AND "89-real" IN_LIST CMAKE_CUDA_ARCHITECTURES)
  list(REMOVE_ITEM CMAKE_CUDA_ARCHITECTURES 89-real)
  set_property(SOURCE ${cuda_sources} PROPERTY COMPILE_OPTIONS
               "$<$<COMPILE_LANGUAGE:CUDA>:-gencode=arch=compute_80,code=sm_89>")
endif()
sparsed_library(cuda
  SOURCES ${cuda_sources}
  PUBLIC sparsed::core CUDA::cudart_static CUDA::cusparse CUDA::cublas CUDA::cusolver)

sparsed_library(kernels SOURCES ${ops_sources} PUBLIC sparsed::cpu PRIVATE sparsed::cuda)
target_compile_definitions(sparsed_kernels PRIVATE SPARSED_WITH_CUDA)
