// A batch that is linked and checked once and run many times, as a CUDA graph where that pays.
#pragma once

#include <memory>
#include <mutex>

#include "server/run/bindings.h"
#include "server/run/caller.h"
#include "server/run/interpreter.h"

namespace sparsed {

// Thread-safe. Pins no object: each run binds them anew.
class Prepared {
 public:
  static constexpr ResourceKind kKind = {"prepared", "prepared batch",
                                         v1::ERROR_REASON_PREPARED_NOT_FOUND};

  // The steps count against the device's budget, which bounds what clients can park on the host.
  // They and the graph count against the caller's quota. Sets `estimate` as Estimate does.
  static absl::StatusOr<std::shared_ptr<Prepared>> Create(const Steps& steps,
                                                          const Inputs& examples,
                                                          const Caller& caller,
                                                          std::shared_ptr<Device> device,
                                                          v1::PrepareResponse& estimate);
  ~Prepared();

  const Program& program() const { return program_; }

  // The kernels for these types: those of the last run, if its types were the same.
  absl::StatusOr<std::shared_ptr<const Checked>> CheckFor(const std::vector<ValueType>& types,
                                                          const Limits& limits);

  bool PaysAsGraph(const Checked& checked) const;

  // Runs the whole batch as a graph and waits for it, or returns false having done nothing.
  // `boundary` loads every external and is given outputs that no later run will touch.
  absl::StatusOr<bool> TryLaunchGraph(const std::shared_ptr<const Checked>& checked,
                                      const Bindings& bindings, Boundary& boundary, Stream& stream);

  // After a run has succeeded step by step. A graph bakes in its matrices' addresses, so one is
  // recorded only once the same matrices come a second time, with their plans built.
  void NoteRun(const std::shared_ptr<const Checked>& checked, const Bindings& bindings);

 private:
  struct Graph {
    std::vector<Value> inputs;  // The graph's own copy of each dense external.
    std::vector<Value> outputs;
    std::unique_ptr<Recording> recording;
  };

  bool SameAsLastRun(const std::shared_ptr<const Checked>& checked, const Bindings& bindings) const;
  absl::StatusOr<std::unique_ptr<Graph>> Record(const Checked& checked, const Bindings& bindings,
                                                Boundary& boundary, Stream& stream) const;
  absl::Status RunGraph(const Bindings& bindings, Boundary& boundary, Stream& stream) const;

  std::shared_ptr<Device> device_;
  int64_t reserved_ = 0;
  std::shared_ptr<MemoryAccount> quota_;
  Charge charge_;
  Steps steps_;
  Program program_;

  std::mutex checked_mutex_;
  std::shared_ptr<const Checked> checked_;

  // Held while the graph runs. A run that finds it taken goes step by step instead of waiting.
  std::mutex graph_mutex_;
  std::shared_ptr<const Checked> last_checked_;
  std::vector<std::weak_ptr<const Matrix>> last_matrices_;
  std::unique_ptr<Graph> graph_;
};

}  // namespace sparsed
