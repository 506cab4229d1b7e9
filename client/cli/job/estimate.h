// How much of the server's memory a batch will take, from the sizes of its operands alone.
#pragma once

#include <map>
#include <string>
#include <vector>

#include "sparsed/v1/service.pb.h"

namespace sparsed::cli {

// Counts are doubles, since those of a hopeless job pass any integer.
struct Size {
  std::vector<double> shape;
  double element_bytes = 8;
  // Negative for a dense array.
  double entries = -1;
  double block_size = 0;

  static Size Of(const v1::ObjectInfo& object);
  static Size Of(const v1::Operand& data);

  // With the analysis of a sparse matrix.
  double bytes() const;
};

// The peak, beyond the operands themselves. `inputs` are by name, and `objects` has each
// object that a step refers to under @name or its handle. The server has checked the steps. The
// size of a sparse product assumes that entries are spread evenly and never fall together.
double EstimateWorkingBytes(const v1::ExecuteRequest& request,
                            const std::map<std::string, Size>& inputs,
                            const std::map<std::string, Size>& objects);

}  // namespace sparsed::cli
