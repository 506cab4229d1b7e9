find_package(GTest REQUIRED)
include(GoogleTest)

sparsed_library(test_support
  SOURCES support/files.cc support/main.cc
  PUBLIC sparsed::core GTest::gmock
  PRIVATE absl::synchronization)
sparsed_library(test_device SOURCES support/device.cc PUBLIC sparsed::test_support sparsed::kernels)

file(GLOB_RECURSE kernel_tests CONFIGURE_DEPENDS kernels/*_test.cc)
sparsed_test(kernels SOURCES ${kernel_tests} LIBRARIES sparsed::test_device)

add_subdirectory(client/formats)
