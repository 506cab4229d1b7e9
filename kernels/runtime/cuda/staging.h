// Copies between ordinary host memory and the GPU through pinned buffers.
#pragma once

#include <condition_variable>
#include <cstdint>
#include <deque>
#include <mutex>
#include <vector>

#include "kernels/runtime/cuda/error.h"
#include "kernels/runtime/cuda/owned.h"
#include "kernels/runtime/device.h"

namespace sparsed::cuda {

// A copy goes in pieces, so that the copy engine moves one while the host fills or empties the
// next. Pinning is slow, so all streams share one set of buffers that is pinned once. Thread-safe.
class Staging {
 public:
  static absl::StatusOr<std::unique_ptr<Staging>> Create();

  // Returns once the pieces have been read.
  absl::Status CopyToDevice(void* to, std::span<const HostBytes> pieces, cudaStream_t stream);
  // Returns once `to` has been written.
  absl::Status CopyToHost(void* to, const void* from, int64_t bytes, cudaStream_t stream);

 private:
  struct Buffer {
    std::byte* data = nullptr;
    OwnedEvent idle;  // Follows the last copy that used `data`.
  };
  struct GiveBack {
    Staging* staging;
    void operator()(Buffer* buffer) const;
  };
  using Loan = std::unique_ptr<Buffer, GiveBack>;

  // Lends a buffer that no copy uses any more. Without `wait`, lends none if all are lent.
  absl::StatusOr<Loan> Borrow(bool wait);

  OwnedPinnedMemory memory_;
  std::vector<Buffer> buffers_;
  std::mutex mutex_;
  std::condition_variable returned_;
  std::deque<Buffer*> available_;  // In the order of their return.
};

}  // namespace sparsed::cuda
