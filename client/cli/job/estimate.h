// How much of the server's memory a batch will take, and other facts that follow from the types and
// shapes of its operands alone.
#pragma once

#include <map>
#include <string>
#include <vector>

#include "kernels/core/dtype.h"
#include "sparsed/v1/service.pb.h"

namespace sparsed::cli {

// Counts are doubles, since those of a hopeless job pass any integer.
struct Size {
  std::vector<double> shape;
  DType dtype = DType::kF64;
  // Negative for a dense array.
  double entries = -1;
  double block_size = 0;
  // Of a vector that comes from text, which would give a matrix of one column as a vector too.
  bool may_be_column = false;

  static Size Of(const v1::ObjectInfo& object);
  static Size Of(const v1::Operand& data);

  double element_bytes() const { return static_cast<double>(SizeOf(dtype)); }
  // With the analysis of a sparse matrix.
  double bytes() const;
};

struct OperandSizes {
  std::map<std::string, Size> inputs;   // By name.
  std::map<std::string, Size> objects;  // Each that a step refers to, under @name or its handle.
};

// The peak, beyond the operands themselves. The server has checked the steps. The size of a sparse
// product assumes that entries are spread evenly and never fall together, and a mask is all true.
double EstimateWorkingBytes(const v1::ExecuteRequest& request, const OperandSizes& operands);

// The first step that broadcasts an n x 1 matrix with a vector of n that may be a column, or null.
// The steps need not have been checked.
const v1::Step* FindDoubtfulBroadcast(const v1::ExecuteRequest& request,
                                      const OperandSizes& operands);

}  // namespace sparsed::cli
