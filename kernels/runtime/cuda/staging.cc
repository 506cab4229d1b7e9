#include "kernels/runtime/cuda/staging.h"

#include <algorithm>
#include <cstring>

namespace sparsed::cuda {
namespace {

constexpr int64_t kBufferBytes = 1 << 20;
constexpr int kBufferCount = 32;

}  // namespace

absl::StatusOr<std::unique_ptr<Staging>> Staging::Create() {
  auto staging = std::make_unique<Staging>();
  SPARSED_CUDA_TRY(cudaMallocHost(Out(staging->memory_), kBufferBytes * kBufferCount));
  staging->buffers_.resize(kBufferCount);
  auto* next = static_cast<std::byte*>(staging->memory_.get());
  for (Buffer& buffer : staging->buffers_) {
    buffer.data = std::exchange(next, next + kBufferBytes);
    SPARSED_CUDA_TRY(cudaEventCreateWithFlags(Out(buffer.idle), cudaEventDisableTiming));
    staging->available_.push_back(&buffer);
  }
  return staging;
}

void Staging::GiveBack::operator()(Buffer* buffer) const {
  const std::lock_guard lock(staging->mutex_);
  staging->available_.push_back(buffer);
  staging->returned_.notify_one();
}

absl::StatusOr<Staging::Loan> Staging::Borrow(bool wait) {
  std::unique_lock lock(mutex_);
  if (!wait && available_.empty()) return Loan(nullptr, {this});
  returned_.wait(lock, [&] { return !available_.empty(); });
  // A buffer's copy may be queued behind another stream's kernels, so an idle one is preferred.
  auto chosen = std::ranges::find_if(
      available_, [](Buffer* buffer) { return cudaEventQuery(buffer->idle.get()) == cudaSuccess; });
  if (chosen == available_.end()) chosen = available_.begin();
  Loan loan(*chosen, {this});
  available_.erase(chosen);
  lock.unlock();
  SPARSED_CUDA_TRY(cudaEventSynchronize(loan->idle.get()));
  return loan;
}

absl::Status Staging::CopyToDevice(void* to, std::span<const HostBytes> pieces,
                                   cudaStream_t stream) {
  auto* next = static_cast<std::byte*>(to);
  Loan buffer(nullptr, {this});
  int64_t filled = 0;
  const auto flush = [&] {
    SPARSED_CUDA_TRY(cudaMemcpyAsync(next, buffer->data, filled, cudaMemcpyHostToDevice, stream));
    SPARSED_CUDA_TRY(cudaEventRecord(buffer->idle.get(), stream));
    next += std::exchange(filled, 0);
    buffer.reset();
    return absl::OkStatus();
  };
  for (HostBytes piece : pieces) {
    while (!piece.empty()) {
      if (buffer == nullptr) {
        SPARSED_ASSIGN_OR_RETURN(buffer, Borrow(true));
      }
      const int64_t bytes = std::min<int64_t>(std::ssize(piece), kBufferBytes - filled);
      std::memcpy(buffer->data + filled, piece.data(), bytes);
      piece = piece.subspan(bytes);
      filled += bytes;
      if (filled == kBufferBytes) SPARSED_RETURN_IF_ERROR(flush());
    }
  }
  return filled > 0 ? flush() : absl::OkStatus();
}

absl::Status Staging::CopyToHost(void* to, const void* from, int64_t bytes, cudaStream_t stream) {
  std::deque<Loan> in_flight;
  for (int64_t queued = 0, done = 0; done < bytes; done += kBufferBytes) {
    while (queued < bytes && in_flight.size() < 2) {
      // Waiting for a second buffer while holding one could deadlock with other copies.
      SPARSED_ASSIGN_OR_RETURN(Loan buffer, Borrow(in_flight.empty()));
      if (buffer == nullptr) break;
      SPARSED_CUDA_TRY(cudaMemcpyAsync(buffer->data, static_cast<const std::byte*>(from) + queued,
                                       std::min(kBufferBytes, bytes - queued),
                                       cudaMemcpyDeviceToHost, stream));
      SPARSED_CUDA_TRY(cudaEventRecord(buffer->idle.get(), stream));
      in_flight.push_back(std::move(buffer));
      queued += kBufferBytes;
    }
    SPARSED_CUDA_TRY(cudaEventSynchronize(in_flight.front()->idle.get()));
    std::memcpy(static_cast<std::byte*>(to) + done, in_flight.front()->data,
                std::min(kBufferBytes, bytes - done));
    in_flight.pop_front();
  }
  return absl::OkStatus();
}

}  // namespace sparsed::cuda
