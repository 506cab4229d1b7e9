// Owners of the handles of CUDA and its libraries.
#pragma once

#include <cuda_runtime_api.h>

#include <memory>
#include <type_traits>

namespace sparsed::cuda {

template <auto kDestroy>
struct Destroyer {
  template <typename Handle>
  void operator()(Handle handle) const {
    kDestroy(handle);
  }
};

template <typename Handle, auto kDestroy>
using Owned = std::unique_ptr<std::remove_pointer_t<Handle>, Destroyer<kDestroy>>;

// Lets a C function fill an owner: cudaEventCreate(Out(event)). C++23 calls this std::out_ptr.
template <typename Owner>
class Out {
 public:
  explicit Out(Owner& owner) : owner_(owner) {}
  Out(const Out&) = delete;
  ~Out() { owner_.reset(handle_); }

  // NOLINTNEXTLINE(google-explicit-constructor): converting is this class's whole job.
  operator typename Owner::pointer *() { return &handle_; }

 private:
  Owner& owner_;
  typename Owner::pointer handle_ = nullptr;
};

using OwnedStream = Owned<cudaStream_t, cudaStreamDestroy>;
using OwnedEvent = Owned<cudaEvent_t, cudaEventDestroy>;
using OwnedGraph = Owned<cudaGraph_t, cudaGraphDestroy>;
using OwnedGraphExec = Owned<cudaGraphExec_t, cudaGraphExecDestroy>;
using OwnedPool = Owned<cudaMemPool_t, cudaMemPoolDestroy>;

using OwnedPinnedMemory = Owned<void*, cudaFreeHost>;

}  // namespace sparsed::cuda
