# Types and host arrays. Clients use these too, so nothing here depends on CUDA.
file(GLOB core_sources CONFIGURE_DEPENDS core/*.cc)
sparsed_library(core
  SOURCES ${core_sources}
  PUBLIC absl::status absl::statusor absl::strings absl::function_ref fmt::fmt
  PRIVATE absl::cord TBB::tbb)

file(GLOB runtime_sources CONFIGURE_DEPENDS runtime/*.cc)
sparsed_library(runtime SOURCES ${runtime_sources} PUBLIC sparsed::core PRIVATE absl::cord)

# The other files are sorted by the name of a folder that they are in. What is in none of these picks
# a backend: the entry points and the solvers.
file(GLOB_RECURSE all_sources CONFIGURE_DEPENDS RELATIVE ${CMAKE_CURRENT_SOURCE_DIR} *.cc *.cu)
function(sources_in folders result)
  list(FILTER all_sources INCLUDE REGEX "/(${folders})/")
  set(${result} ${all_sources} PARENT_SCOPE)
endfunction()
sources_in(cpu cpu_sources)
sources_in(portable portable_sources)
sources_in(cuda|vendor cuda_sources)
set(ops_sources ${all_sources})
list(FILTER ops_sources EXCLUDE REGEX "^(core|runtime)/|/(cpu|portable|cuda|vendor)/")

sparsed_library(cpu SOURCES ${cpu_sources} ${portable_sources} PUBLIC sparsed::runtime
  PRIVATE absl::flat_hash_set ${GLOO_LIBRARY})

sparsed_library(kernels SOURCES ${ops_sources} PUBLIC sparsed::cpu
  PRIVATE absl::cord ${SUITESPARSE_LIBRARIES})
set_property(SOURCE solvers/direct/ordering.cc PROPERTY COMPILE_OPTIONS
             -isystem ${SUITESPARSE_INCLUDE_DIR})
# Without optimisation, Eigen is far slower, and GCC 12 rejects its prefetches.
set_source_files_properties(solvers/direct/lu.cc PROPERTIES SKIP_PRECOMPILE_HEADERS ON
                            COMPILE_OPTIONS "-O2;-isystem;${EIGEN3_INCLUDE_DIR}")
if(NOT SPARSED_WITH_CUDA)
  return()
endif()

# The portable kernels are compiled a second time, as CUDA.
foreach(source IN LISTS portable_sources)
  file(CONFIGURE OUTPUT ${source}.cu CONTENT "#include \"kernels/@source@\"\n")
  list(APPEND cuda_sources ${CMAKE_CURRENT_BINARY_DIR}/${source}.cu)
endforeach()
# Each of these folders' kernels are compiled as one file: reading their headers again for each file
# and each card would take longer than the kernels do.
foreach(folder blocksparse solvers spgemm spmv)
  set(parts ${cuda_sources})
  list(FILTER parts INCLUDE REGEX "^${folder}/.*\\.cu$")
  list(REMOVE_ITEM cuda_sources ${parts})
  list(TRANSFORM parts PREPEND kernels/)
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
  PUBLIC sparsed::runtime CUDA::cudart_static ${CMAKE_DL_LIBS})
# The math libraries load on first use, and the toolkit is seldom where the loader looks.
target_link_options(sparsed_cuda INTERFACE LINKER:-rpath,$<TARGET_FILE_DIR:CUDA::cublas>)

target_link_libraries(sparsed_kernels PRIVATE sparsed::cuda)
target_compile_definitions(sparsed_kernels PRIVATE SPARSED_WITH_CUDA)
