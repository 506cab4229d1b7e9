add_executable(sparsed_read_bench read_speed.cc)
target_link_libraries(sparsed_read_bench PRIVATE sparsed::formats)

# Every suite runs beside a vendor library on the GPU.
if(NOT SPARSED_WITH_CUDA)
  return()
endif()

add_custom_target(sparsed_commit
  COMMAND ${CMAKE_COMMAND} -DOUTPUT=${CMAKE_CURRENT_BINARY_DIR}/commit.h
          -P ${PROJECT_SOURCE_DIR}/cmake/WriteCommit.cmake
  BYPRODUCTS commit.h
  WORKING_DIRECTORY ${PROJECT_SOURCE_DIR})

add_executable(sparsed_bench
  blocksparse_case.cc blocksparse_suites.cc
  cg_real_suite.cc cg_suite.cc divide.cu
  main.cc cholesky_suites.cc difference.cc gpu_timer.cc matmul_suite.cc matrices.cc
  same_product.cu service_peers.cc service_suite.cc spgemm_suites.cc spmv_peers.cc spmv_suites.cc
  spmv_served_suites.cc wall_clock.cc)
add_dependencies(sparsed_bench sparsed_commit)
target_include_directories(sparsed_bench PRIVATE ${PROJECT_BINARY_DIR})
target_link_libraries(sparsed_bench PRIVATE
  sparsed::kernels sparsed::cuda sparsed::formats sparsed::generate CLI11::CLI11
  nlohmann_json::nlohmann_json sparsed::client absl::synchronization
  CUDA::cublas CUDA::cusolver CUDA::cusparse)

add_executable(sparsed_bare_peer bare_peer.cc empty_kernel.cu)
target_link_libraries(sparsed_bare_peer PRIVATE
  sparsed::stubs CUDA::cudart_static CLI11::CLI11 absl::synchronization)
