find_package(GTest REQUIRED)
include(GoogleTest)

sparsed_library(test_support
  SOURCES support/files.cc support/main.cc
  PUBLIC sparsed::core GTest::gmock
  PRIVATE absl::synchronization)

add_subdirectory(client/formats)
