// Matrices for the tests of solve.
#pragma once

#include <fmt/format.h>
#include <fmt/ranges.h>

#include "tests/server/fixture.h"

namespace sparsed::test {

inline std::string SquareCoo(int size, const std::vector<int>& rows,
                             const std::vector<int>& columns, const Numbers& values) {
  return fmt::format(R"(sparse {{ format: SPARSE_FORMAT_COO rows: {0} columns: {0}
      row_indices {{ numbers: {1} }} column_indices {{ numbers: {2} }}
      values {{ numbers: {3} }} }})",
                     size, rows, columns, values);
}

// The text of a matrix that ties each point of a line to those `reach` away. By default it is the
// second difference, on which Jacobi takes an iteration for each point.
inline std::string Line(int points, double diagonal = 2, double beside = -1, int reach = 1) {
  std::vector<int> rows;
  std::vector<int> columns;
  Numbers values;
  for (int i = 0; i < points; ++i) {
    for (const int j : {i - reach, i, i + reach}) {
      if (j < 0 || j >= points) continue;
      rows.push_back(i);
      columns.push_back(j);
      values.push_back(i == j ? diagonal : beside);
    }
  }
  return SquareCoo(points, rows, columns, values);
}

}  // namespace sparsed::test
