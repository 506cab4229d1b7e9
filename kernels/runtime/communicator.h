// What work on one device needs of the others that share a matrix with it.
#pragma once

#include "kernels/runtime/device.h"

namespace sparsed {

// Every rank makes the same calls in the same order.
class Communicator {
 public:
  virtual ~Communicator() = default;

  // Queues the replacement of each element of the f64 `array` by its sum over all the ranks. They
  // are added in rank order, so that every rank gets the same bits.
  virtual absl::Status AllReduce(const DeviceArray& array, Stream& stream) = 0;
};

}  // namespace sparsed
