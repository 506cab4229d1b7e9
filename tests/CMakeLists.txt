find_package(GTest REQUIRED GLOBAL)
include(GoogleTest)

sparsed_library(test_support
  SOURCES support/files.cc support/main.cc
  PUBLIC sparsed::core GTest::gmock
  PRIVATE absl::synchronization)
sparsed_library(test_device SOURCES support/device.cc PUBLIC sparsed::test_support sparsed::kernels)

file(GLOB_RECURSE kernel_tests CONFIGURE_DEPENDS kernels/*_test.cc)
set(vendor_tests ${kernel_tests})
list(FILTER vendor_tests INCLUDE REGEX "/kernels/runtime/vendor/")
list(REMOVE_ITEM kernel_tests ${vendor_tests})
sparsed_test(kernels SOURCES ${kernel_tests} LIBRARIES sparsed::test_device)
if(SPARSED_WITH_CUDA)
  sparsed_test(vendor SOURCES ${vendor_tests} LIBRARIES sparsed::cuda)
endif()

add_subdirectory(client/formats)
add_subdirectory(fuzz)

file(GLOB_RECURSE server_tests CONFIGURE_DEPENDS server/*.cc)
sparsed_test(server SOURCES ${server_tests} LIBRARIES sparsed::test_device sparsed::operations)

file(GLOB client_tests CONFIGURE_DEPENDS client/cpp/*_test.cc)
sparsed_test(client SOURCES ${client_tests} LIBRARIES sparsed::client)
add_dependencies(client_test sparsed)

# The client that the end-to-end tests kill.
add_executable(doomed_client e2e/doomed_client.cc)
target_link_libraries(doomed_client PRIVATE sparsed::client)
if(SPARSED_WITH_CUDA)
  target_link_libraries(doomed_client PRIVATE CUDA::cudart_static)
  target_compile_definitions(doomed_client PRIVATE SPARSED_WITH_CUDA)
endif()

# Runs the cluster's retry scenarios through the C++ client.
add_executable(cluster_worker e2e/cluster_worker.cc)
target_link_libraries(cluster_worker PRIVATE sparsed::client)

# The server whose kernels fault and hang.
add_executable(sparsed_faulty e2e/faulty_fill.cc)
target_link_libraries(sparsed_faulty PRIVATE
  sparsed::main sparsed::operations sparsed::health_messages)
target_link_options(sparsed_faulty PRIVATE LINKER:--wrap=main)
if(SPARSED_WITH_CUDA)
  target_sources(sparsed_faulty PRIVATE e2e/faulty_kernels.cu)
  target_link_libraries(sparsed_faulty PRIVATE sparsed::cuda)
  target_compile_definitions(sparsed_faulty PRIVATE SPARSED_WITH_CUDA)
endif()
