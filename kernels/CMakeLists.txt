sparsed_library(core
  SOURCES core/dtype.cc core/host_array.cc core/parallel.cc core/shape.cc core/text.cc
  PUBLIC absl::status absl::statusor absl::strings absl::function_ref fmt::fmt
  PRIVATE absl::cord TBB::tbb)
