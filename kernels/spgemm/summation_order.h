// What the backends of the sparse matrix product agree on.
#pragma once

#include <cstdint>

#include "absl/functional/function_ref.h"
#include "absl/status/status.h"
#include "kernels/sparse/csr.h"

namespace sparsed {

// An entry of A * B is zero plus its products, each rounded, in the order of A's columns. Only a
// row of A with more than kLongRow entries differs, so that many cores can share it: each kSegment
// of its entries is summed that way, and then those sums are, in order.
inline constexpr int kLongRow = 8192;
inline constexpr int kSegment = 1024;

// Under a mask, a row of B that is much longer than the mask's row is searched instead of read.
SPARSED_HOST_DEVICE constexpr int64_t LongestReadRow(int64_t mask_length) {
  return 4 * mask_length + 32;
}

// Lower bounds on a product's size, while its pattern is being found.
struct ProductSize {
  int64_t products = 0;
  int64_t entries = 0;
  bool exact = false;  // Whether `entries` is the final count.
};

// A failure stops the product, and is passed on.
using SizeCheck = absl::FunctionRef<absl::Status(const ProductSize&)>;

// The pattern on which a product's values are computed.
enum class Target {
  kProduct,  // The product's own.
  kMask,     // Any of the product's shape. Products that fall outside it are dropped.
};

}  // namespace sparsed
