// Patterns for the product's tests, and a reference that follows its documented order of summation.
#pragma once

#include <algorithm>
#include <numeric>
#include <random>
#include <set>
#include <tuple>
#include <vector>

#include "kernels/ops/spgemm.h"
#include "tests/support/device.h"

namespace sparsed::test {

using Columns = std::vector<int32_t>;

// `count` columns from `first`, `step` apart.
inline Columns Stretch(int64_t first, int64_t count, int64_t step = 1) {
  Columns columns(count);
  for (int64_t i = 0; i < count; ++i) columns[i] = static_cast<int32_t>(first + i * step);
  return columns;
}

struct HostCsr {
  explicit HostCsr(int64_t columns) : columns(columns) {}

  int64_t rows() const { return std::ssize(offsets) - 1; }
  // Returns the number of the last row added.
  int32_t Add(const Columns& row, int64_t times = 1) {
    for (int64_t i = 0; i < times; ++i) {
      indices.insert(indices.end(), row.begin(), row.end());
      offsets.push_back(std::ssize(indices));
    }
    return static_cast<int32_t>(rows() - 1);
  }

  int64_t columns;
  std::vector<int64_t> offsets = {0};
  Columns indices;
  std::vector<double> values;
};

template <typename T>
HostCsr ReferenceProduct(const HostCsr& a, const HostCsr& b) {
  struct Term {
    int32_t column;
    int64_t entry;
    int64_t segment;
    T value;
  };
  HostCsr c(b.columns);
  for (int64_t row = 0; row < a.rows(); ++row) {
    const int64_t first = a.offsets[row];
    const int64_t length = a.offsets[row + 1] - first;
    std::vector<Term> terms;
    for (int64_t i = 0; i < length; ++i) {
      const int32_t inner = a.indices[first + i];
      for (int64_t at = b.offsets[inner]; at < b.offsets[inner + 1]; ++at) {
        terms.push_back({b.indices[at], i, length > kLongRow ? i / kSegment : 0,
                         static_cast<T>(a.values[first + i]) * static_cast<T>(b.values[at])});
      }
    }
    std::sort(terms.data(), terms.data() + terms.size(), [](const Term& x, const Term& y) {
      return x.column != y.column ? x.column < y.column : x.entry < y.entry;
    });
    T sum = 0;
    T partial = 0;
    for (size_t i = 0; i < terms.size(); ++i) {
      const bool last = i + 1 == terms.size() || terms[i + 1].column != terms[i].column;
      partial += terms[i].value;
      if (last || terms[i + 1].segment != terms[i].segment) sum += std::exchange(partial, 0);
      if (!last) continue;
      c.indices.push_back(terms[i].column);
      c.values.push_back(std::exchange(sum, 0));
    }
    c.offsets.push_back(std::ssize(c.indices));
  }
  return c;
}

class SpgemmFixture : public DeviceFixture {
 protected:
  // Up to `count` columns below `columns`.
  Columns Scattered(int64_t count, int64_t columns) {
    std::set<int32_t> drawn;
    for (int64_t i = 0; i < count; ++i) drawn.insert(static_cast<int32_t>(random_() % columns));
    return {drawn.begin(), drawn.end()};
  }

  // Gives the matrix random values if it has none. Their sums depend on their order.
  Csr Upload(HostCsr& matrix, DType offsets = DType::kI32) {
    while (matrix.values.size() < matrix.indices.size()) {
      matrix.values.push_back(random_() / 0x1.8p30 - 1.3);
    }
    return {{matrix.rows(), matrix.columns,
             stream().ToDevice(HostArray::From(matrix.offsets).Cast(offsets).value()).value(),
             Put(matrix.indices)},
            Put(matrix.values, dtype_)};
  }

  HostCsr Reference(const HostCsr& a, const HostCsr& b) const {
    return VisitReal(dtype_, [&]<typename T>(T) { return ReferenceProduct<T>(a, b); });
  }

  // Names the first difference, and not all the elements.
  template <typename T>
  void ExpectElements(const DeviceArray& array, const std::vector<T>& expected, const char* what) {
    const std::vector<double> got = Get(array);
    ASSERT_EQ(got.size(), expected.size()) << what;
    const auto [ours, theirs] = std::mismatch(got.begin(), got.end(), expected.begin());
    ASSERT_TRUE(ours == got.end())
        << what << "[" << ours - got.begin() << "] is " << *ours << ", not " << *theirs;
  }

  void ExpectMatrix(const Csr& c, const HostCsr& expected) {
    EXPECT_EQ(c.pattern.columns, expected.columns);
    ExpectElements(c.pattern.offsets, expected.offsets, "offsets");
    ExpectElements(c.pattern.indices, expected.indices, "indices");
    ExpectElements(c.values, expected.values, "values");
  }

  void ExpectProduct(HostCsr a, HostCsr b, DType offsets = DType::kI32) {
    ASSERT_EQ(a.columns, b.rows());
    const Csr left = Upload(a, offsets);
    const Csr right = Upload(b, offsets);
    ASSERT_OK_AND_ASSIGN(const Csr c, Spgemm(left, right, stream()));
    ExpectMatrix(c, Reference(a, b));
  }

  void ExpectMaskedProduct(HostCsr a, HostCsr b, HostCsr mask, DType offsets = DType::kI32) {
    const Csr left = Upload(a, offsets);
    const Csr right = Upload(b, offsets);
    const HostCsr c = Reference(a, b);
    std::vector<double> expected;
    for (int64_t row = 0; row < mask.rows(); ++row) {
      const auto end = c.indices.begin() + c.offsets[row + 1];
      for (int64_t i = mask.offsets[row]; i < mask.offsets[row + 1]; ++i) {
        const auto at = std::lower_bound(c.indices.begin() + c.offsets[row], end, mask.indices[i]);
        const bool found = at != end && *at == mask.indices[i];
        expected.push_back(found ? c.values[at - c.indices.begin()] : 0);
      }
    }
    ASSERT_OK_AND_ASSIGN(
        const DeviceArray values,
        SpgemmValues(left, right, Upload(mask, offsets).pattern, Target::kMask, stream()));
    ExpectElements(values, expected, "values");
  }

  DType dtype_ = DType::kF64;
  std::mt19937 random_{7};
};

}  // namespace sparsed::test
