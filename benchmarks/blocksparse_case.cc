#include "benchmarks/blocksparse_case.h"

#include <algorithm>
#include <chrono>
#include <cmath>
#include <numeric>
#include <random>
#include <thread>

#include "benchmarks/cublas_lt.h"
#include "benchmarks/difference.h"
#include "benchmarks/gpu_timer.h"
#include "benchmarks/matrices.h"
#include "kernels/blocksparse/cuda/masked_gemm.h"
#include "kernels/blocksparse/vendor/blocksparse.h"
#include "kernels/core/status.h"
#include "kernels/core/text.h"
#include "kernels/ops/blocksparse.h"
#include "kernels/ops/bsr.h"
#include "kernels/ops/dense.h"

namespace sparsed::bench {
namespace {

constexpr int64_t kValues = int64_t{1} << 27;

// Sums stay under 256, where f16 rounds by at most 1/16. One missing block moves a sum by about 1.
constexpr double kTolerance = 0.1;

absl::StatusOr<double> WallMicroseconds(Stream& stream, const Call& work) {
  SPARSED_RETURN_IF_ERROR(stream.Synchronize());
  const auto start = std::chrono::steady_clock::now();
  SPARSED_RETURN_IF_ERROR(work());
  SPARSED_RETURN_IF_ERROR(stream.Synchronize());
  return std::chrono::duration<double, std::micro>(std::chrono::steady_clock::now() - start)
      .count();
}

// Tensor work soon runs into the card's power limit. A rest gives each timing the same start.
absl::StatusOr<double> TimeRested(Stream& stream, const Call& call) {
  constexpr double kMicrosecondsPerRun = 2000;
  SPARSED_ASSIGN_OR_RETURN(const double once, WallMicroseconds(stream, call));
  std::this_thread::sleep_for(std::chrono::milliseconds(30));
  return TimeCalls(stream, static_cast<int>(std::ceil(kMicrosecondsPerRun / once)), call);
}

// The layers of a model, each with its own copy of one weight. Together they are several times L2.
class Layers {
 public:
  using Step = std::function<absl::Status(const DeviceArray& weight, Stream&)>;

  static absl::StatusOr<Layers> Of(const DeviceArray& weight, Stream& stream) {
    constexpr int64_t kBytes = 192 << 20;
    constexpr int64_t kMinLayers = 8;
    Layers layers;
    layers.count_ = std::max(kMinLayers, CeilDiv(kBytes, weight.bytes()));
    SPARSED_ASSIGN_OR_RETURN(layers.weights_,
                             stream.Allocate(weight.dtype(), layers.count_ * weight.size()));
    for (int64_t layer = 0; layer < layers.count_; ++layer) {
      SPARSED_RETURN_IF_ERROR(
          stream.Copy(layers.Weight(layer).data(), weight.data(), weight.bytes()));
    }
    return layers;
  }

  // Replays a step of each layer in turn, recorded as the server records a repeated batch.
  absl::StatusOr<Call> Record(const Step& step, Stream& stream) const {
    SPARSED_ASSIGN_OR_RETURN(const std::shared_ptr<Recording> pass,
                             stream.Record([&](Stream& on) -> absl::Status {
                               for (int64_t layer = 0; layer < count_; ++layer)
                                 SPARSED_RETURN_IF_ERROR(step(Weight(layer), on));
                               return absl::OkStatus();
                             }));
    SPARSED_RETURN_IF_ERROR(pass->Launch(stream));
    return [pass, &stream] { return pass->Launch(stream); };
  }

  // Microseconds a layer.
  absl::StatusOr<double> Time(const Call& pass, Stream& stream) const {
    SPARSED_ASSIGN_OR_RETURN(const double time, TimeRested(stream, pass));
    return time / count_;
  }

 private:
  DeviceArray Weight(int64_t layer) const {
    const int64_t size = weights_.size() / count_;
    return weights_.View(layer * size, size);
  }

  DeviceArray weights_;
  int64_t count_ = 0;
};

absl::StatusOr<BsrPattern> RandomPattern(const BlockCase& which, Stream& stream) {
  const int64_t side = which.columns / which.block_size;
  const double mean = side * which.percent / 100.0;
  std::mt19937 random(which.block_size + which.percent);
  std::vector<int32_t> all(side);
  std::iota(all.begin(), all.end(), 0);
  std::vector<int32_t> offsets = {0};
  std::vector<int32_t> indices;
  double wanted = 0;
  for (int64_t row = 0; row < which.rows / which.block_size; ++row) {
    wanted += which.skewed ? mean * (row % 10 == 5 ? 5 : 5.0 / 9) : std::round(mean);
    std::ranges::sample(all, std::back_inserter(indices), std::lround(wanted) - offsets.back(),
                        random);
    offsets.push_back(static_cast<int32_t>(indices.size()));
  }
  RawBsrPattern raw{which.rows, which.columns, which.block_size};
  SPARSED_ASSIGN_OR_RETURN(raw.offsets, stream.ToDevice(HostArray::From(std::move(offsets))));
  SPARSED_ASSIGN_OR_RETURN(raw.column_indices,
                           stream.ToDevice(HostArray::From(std::move(indices))));
  SPARSED_ASSIGN_OR_RETURN(const BsrAssembly assembly, AssembleBsr(raw, stream));
  return assembly.pattern;
}

class Measurement {
 public:
  Measurement(const Bench& bench, const BlockCase& which, const DeviceArray& values)
      : bench_(bench), stream_(bench.stream), which_(which), values_(values) {}

  absl::StatusOr<Row> Run() {
    row_ = {.name = which_.name(), .dtype = which_.dtype};
    SPARSED_RETURN_IF_ERROR(MakeOperands());
    const auto analyse = [&]() -> absl::Status {
      SPARSED_ASSIGN_OR_RETURN(plan_, PlanBlockSparse(w_.pattern, stream_, which_.path));
      return absl::OkStatus();
    };
    SPARSED_ASSIGN_OR_RETURN(row_.analysis_us, WallMicroseconds(stream_, analyse));
    row_.scratch_bytes = plan_->bytes();
    row_.result_bytes = result_.bytes();
    SPARSED_RETURN_IF_ERROR(Poison(result_, stream_));
    SPARSED_RETURN_IF_ERROR(Ours(/*gelu=*/false));
    SPARSED_RETURN_IF_ERROR(CheckResult());
    if (which_.layers) {
      SPARSED_RETURN_IF_ERROR(TimeOurLayers());
      SPARSED_RETURN_IF_ERROR(TimeDenseLayers());
      return row_;
    }
    SPARSED_ASSIGN_OR_RETURN(row_.ours_us, TimeRested(stream_, [&] { return Ours(which_.gelu); }));
    SPARSED_RETURN_IF_ERROR(TimePeers());
    SPARSED_RETURN_IF_ERROR(TimeFloor());
    return row_;
  }

 private:
  bool gradient() const { return which_.product == BlockProduct::kGradient; }
  bool transposed() const { return which_.product == BlockProduct::kTransposed; }
  int64_t area() const { return which_.rows * which_.columns; }
  int64_t inputs() const { return transposed() ? which_.rows : which_.columns; }
  int64_t outputs() const { return transposed() ? which_.columns : which_.rows; }

  // Values from `first` on, starting over at their end.
  absl::StatusOr<DeviceArray> Draw(int64_t first, int64_t size) const {
    SPARSED_ASSIGN_OR_RETURN(const DeviceArray array, stream_.Allocate(values_.dtype(), size));
    for (int64_t done = 0; done < size; done += kValues - first) {
      SPARSED_RETURN_IF_ERROR(stream_.Copy(array.data<Half>() + done, values_.data<Half>() + first,
                                           std::min(size - done, kValues - first) * sizeof(Half)));
    }
    return Cast(array, which_.dtype, stream_);
  }

  absl::Status MakeOperands() {
    SPARSED_ASSIGN_OR_RETURN(w_.pattern, RandomPattern(which_, stream_));
    SPARSED_ASSIGN_OR_RETURN(w_.values, Draw(0, w_.pattern.value_count()));
    SPARSED_ASSIGN_OR_RETURN(dense_, BsrToDense(w_, stream_));
    SPARSED_ASSIGN_OR_RETURN(x_, Draw(kValues / 2, inputs() * which_.samples));
    SPARSED_ASSIGN_OR_RETURN(dy_, Draw(kValues / 4 * 3, outputs() * which_.samples));
    SPARSED_ASSIGN_OR_RETURN(bias_, Draw(0, outputs()));
    SPARSED_ASSIGN_OR_RETURN(
        result_, stream_.Allocate(which_.dtype, gradient() ? w_.values.size() : dy_.size()));
    return absl::OkStatus();
  }

  BsmmOperands Product(FeatureAxis features) const {
    return {.values = w_.values,
            .x = x_,
            .result = result_,
            .samples = which_.samples,
            .transpose = transposed(),
            .features = features};
  }
  SddmmOperands Gradient(FeatureAxis features) const {
    return {dy_, x_, result_, which_.samples, features};
  }

  absl::Status Ours(bool gelu) const {
    if (gradient()) return plan_->Sddmm(Gradient(which_.features), stream_);
    BsmmOperands operands = Product(which_.features);
    if (gelu) {
      operands.bias = bias_;
      operands.activation = Activation::kGelu;
    }
    return plan_->Bsmm(operands, stream_);
  }

  // The dense gradient takes the place of the dense weight.
  absl::Status Cublas(FeatureAxis features) const {
    return gradient() ? cuda::DenseGradient(w_.pattern, Gradient(features), dense_, stream_)
                      : cuda::DenseProduct(w_.pattern, dense_, Product(features), result_, stream_);
  }

  absl::Status CheckResult() const {
    SPARSED_ASSIGN_OR_RETURN(const DeviceArray ours, Cast(result_, DType::kF32, stream_));
    SPARSED_ASSIGN_OR_RETURN(const DeviceArray theirs, stream_.Allocate(DType::kF32, ours.size()));
    if (gradient()) {
      SddmmOperands operands = Gradient(which_.features);
      operands.result = theirs;
      SPARSED_RETURN_IF_ERROR(cuda::MaskedSddmm(w_.pattern, operands, stream_));
    } else {
      SPARSED_RETURN_IF_ERROR(
          cuda::DenseProduct(w_.pattern, dense_, Product(which_.features), theirs, stream_));
    }
    return CheckDifference(ours, theirs, kTolerance, stream_);
  }

  void KeepBest(const std::string& peer, double time) {
    double& best = row_.peers_us.try_emplace(peer, time).first->second;
    best = std::min(best, time);
  }

  // A peer far behind ours is timed once, which spares the suite minutes.
  absl::Status TimePeer(const std::string& name, const Call& call) {
    SPARSED_RETURN_IF_ERROR(call());
    SPARSED_ASSIGN_OR_RETURN(double time, WallMicroseconds(stream_, call));
    if (time < std::max(1000.0, 3 * row_.ours_us)) {
      SPARSED_ASSIGN_OR_RETURN(time, TimeRested(stream_, call));
    }
    KeepBest(name, time);
    return absl::OkStatus();
  }

  // Each peer may have the features along either axis, and cuSPARSE gets the transpose ready-made.
  absl::Status TimePeers() {
    SPARSED_ASSIGN_OR_RETURN(const Bsr w, transposed() ? Transpose(w_, stream_) : w_);
    for (const FeatureAxis features : {FeatureAxis::kRows, FeatureAxis::kColumns}) {
      SPARSED_RETURN_IF_ERROR(TimePeer("cublas", [&] { return Cublas(features); }));
      const absl::StatusOr<vendor::PreparedCall> call =
          gradient() ? vendor::PrepareBsrSddmm(w.pattern, dy_, x_, features, result_, stream_)
                     : vendor::PrepareBlockedEll(w, x_, features, result_, stream_);
      const absl::Status status =
          call.ok() ? TimePeer(gradient() ? "bsr_sddmm" : "blocked_ell", *call) : call.status();
      if (!absl::IsUnimplemented(status)) SPARSED_RETURN_IF_ERROR(status);
    }
    return absl::OkStatus();
  }

  absl::Status OurLayer(const DeviceArray& weight, Stream& on) const {
    if (gradient()) {
      SddmmOperands operands = Gradient(which_.features);
      operands.result = weight;
      return plan_->Sddmm(operands, on);
    }
    BsmmOperands operands = Product(which_.features);
    operands.values = weight;
    return plan_->Bsmm(operands, on);
  }

  absl::Status TimeOurLayers() {
    SPARSED_ASSIGN_OR_RETURN(const Layers layers, Layers::Of(w_.values, stream_));
    SPARSED_ASSIGN_OR_RETURN(const Call pass,
                             layers.Record(std::bind_front(&Measurement::OurLayer, this), stream_));
    SPARSED_ASSIGN_OR_RETURN(row_.ours_us, layers.Time(pass, stream_));
    return absl::OkStatus();
  }

  LtShape DenseShape(bool rows) const {
    if (gradient()) return {which_.dtype, which_.rows, which_.columns, which_.samples, !rows, rows};
    if (rows) return {which_.dtype, outputs(), which_.samples, inputs(), transposed(), false};
    return {which_.dtype, which_.samples, outputs(), inputs(), false, !transposed()};
  }

  // Each kernel has one pass with the features along either axis, and the fastest few are timed.
  absl::Status TimeDenseLayers() {
    constexpr size_t kFinalists = 2;
    SPARSED_ASSIGN_OR_RETURN(const Layers layers, Layers::Of(dense_, stream_));
    std::array<LtProduct, 2> products;
    std::multimap<double, Call> trials;
    for (const bool rows : {false, true}) {
      LtProduct& product = products[rows ? 1 : 0];
      SPARSED_ASSIGN_OR_RETURN(product, LtProduct::Create(DenseShape(rows), stream_));
      for (int kernel = 0; kernel < product.kernels(); ++kernel) {
        const auto step = [&](const DeviceArray& weight, Stream& on) {
          if (gradient()) return product.Run(kernel, dy_, x_, weight, on);
          return product.Run(kernel, rows ? weight : x_, rows ? x_ : weight, result_, on);
        };
        SPARSED_ASSIGN_OR_RETURN(const Call pass, layers.Record(step, stream_));
        SPARSED_ASSIGN_OR_RETURN(const double time, WallMicroseconds(stream_, pass));
        trials.emplace(time, pass);
        if (trials.size() > kFinalists) trials.erase(std::prev(trials.end()));
      }
    }
    for (const auto& [trial, pass] : trials) {
      SPARSED_ASSIGN_OR_RETURN(const double time, layers.Time(pass, stream_));
      KeepBest("cublas", time);
    }
    return absl::OkStatus();
  }

  absl::Status TimeFloor() {
    double full = row_.peers_us.at("cublas");
    if (!gradient()) {
      SPARSED_ASSIGN_OR_RETURN(dense_, Draw(0, area()));
      SPARSED_ASSIGN_OR_RETURN(full, TimeRested(stream_, [&] { return Cublas(which_.features); }));
    }
    const double bytes = w_.values.bytes() + x_.bytes() + dy_.bytes();
    row_.floor_us =
        which_.samples < 64 ? bytes / bench_.copy_bytes_per_us : full * w_.values.size() / area();
    return absl::OkStatus();
  }

  const Bench& bench_;
  Stream& stream_;
  const BlockCase& which_;
  const DeviceArray& values_;
  Row row_;
  Bsr w_;
  DeviceArray dense_;
  DeviceArray x_;
  DeviceArray dy_;
  DeviceArray bias_;
  DeviceArray result_;
  std::unique_ptr<BlockSparsePlan> plan_;
};

}  // namespace

std::string BlockCase::name() const {
  return fmt::format("{}b{}-d{}{}", prefix, block_size, percent, suffix);
}

absl::StatusOr<DeviceArray> BlockCaseValues(Stream& stream) {
  SPARSED_ASSIGN_OR_RETURN(const DeviceArray unit, RandomArray(DType::kF32, kValues, 1, stream));
  const std::array<MapOperand, 4> terms = {
      {{.number = 2}, Broadcast(unit, {kValues}), {.number = 1}, {.number = -1}}};
  SPARSED_ASSIGN_OR_RETURN(const DeviceArray centred,
                           Map(Function::kAxpby, terms, DType::kF32, {kValues}, stream));
  return Cast(centred, DType::kF16, stream);
}

absl::StatusOr<Row> MeasureBlockCase(const Bench& bench, const BlockCase& which,
                                     const DeviceArray& values) {
  return Measurement(bench, which, values).Run();
}

}  // namespace sparsed::bench
