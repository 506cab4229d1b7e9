#include "client/generate/generate.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <numeric>
#include <vector>

#include "kernels/core/host_device.h"
#include "kernels/core/parallel.h"
#include "kernels/core/status.h"
#include "kernels/core/text.h"

namespace sparsed::generate {
namespace {

// SplitMix64 (Steele, Lea and Flood, 2014). Each item of work draws from a sequence of its own, so
// the result does not depend on which thread makes it. <random>'s distributions would differ
// between standard libraries.
class Random {
 public:
  Random(uint64_t seed, int64_t item) : state_(Mix(Mix(seed) + item)) {}

  double Fraction() { return static_cast<double>(Mix(state_ += kStep) >> 11) * 0x1p-53; }
  int64_t Below(int64_t bound) { return static_cast<int64_t>(Fraction() * bound); }

  void Shuffle(std::span<int32_t> items) {
    for (int64_t i = std::ssize(items) - 1; i > 0; --i) std::swap(items[i], items[Below(i + 1)]);
  }

 private:
  static constexpr uint64_t kStep = 0x9e3779b97f4a7c15;

  static uint64_t Mix(uint64_t z) {
    z = (z ^ (z >> 30)) * 0xbf58476d1ce4e5b9;
    z = (z ^ (z >> 27)) * 0x94d049bb133111eb;
    return z ^ (z >> 31);
  }

  uint64_t state_;
};

// Refuses a matrix that cannot exist before any time or memory is spent on it.
absl::Status CheckSize(double order, double entries_per_row) {
  if (order > kMaxDimension) {
    return Invalid("that is {:.3g} rows; a matrix has at most {}", order, kMaxDimension);
  }
  constexpr double kEntryBytes = 16;
  if (order * entries_per_row * kEntryBytes > static_cast<double>(HostMemoryBytes())) {
    return absl::ResourceExhaustedError(
        fmt::format("about {:.3g} entries do not fit in this machine's {} of memory",
                    order * entries_per_row, FormatBytes(HostMemoryBytes())));
  }
  return absl::OkStatus();
}

// A square matrix of the entries that make(item, emit) gives to emit(row, column, value) for each
// item. `make` is called twice for each: once to count and once to write.
template <typename Make>
absl::StatusOr<HostObject> Collect(int64_t order, int64_t items, Make make) {
  constexpr int64_t kGroup = 4096;
  const int64_t groups = CeilDiv(items, kGroup);
  const auto for_each_entry = [&](auto emit_for_group) {
    ParallelFor(groups, 1, [&](int64_t first, int64_t last) {
      for (int64_t group = first; group < last; ++group) {
        auto emit = emit_for_group(group);
        const int64_t end = std::min(items, (group + 1) * kGroup);
        for (int64_t item = group * kGroup; item < end; ++item) make(item, emit);
      }
    });
  };
  std::vector<int64_t> starts(groups + 1);
  for_each_entry([&](int64_t group) {
    return [&count = starts[group + 1]](int64_t, int64_t, double) { ++count; };
  });
  std::partial_sum(starts.begin(), starts.end(), starts.begin());

  HostSparse matrix{SparseFormat::kCoo, order, order};
  SPARSED_ASSIGN_OR_RETURN(matrix.row_indices, HostArray::Allocate(DType::kI32, starts.back()));
  SPARSED_ASSIGN_OR_RETURN(matrix.column_indices, HostArray::Allocate(DType::kI32, starts.back()));
  SPARSED_ASSIGN_OR_RETURN(matrix.values, HostArray::Allocate(DType::kF64, starts.back()));
  for_each_entry([&](int64_t group) {
    return [&, at = starts[group]](int64_t row, int64_t column, double value) mutable {
      matrix.row_indices.As<int32_t>()[at] = static_cast<int32_t>(row);
      matrix.column_indices.As<int32_t>()[at] = static_cast<int32_t>(column);
      matrix.values.As<double>()[at++] = value;
    };
  });
  return matrix;
}

// The Laplacian of a grid with Dirichlet borders: symmetric positive definite. A point is coupled
// to its neighbours along the axes or, with `corners`, to all that touch it.
absl::StatusOr<HostObject> Stencil(int64_t side, int dimensions, bool corners, int unknowns) {
  const int neighbours = corners ? static_cast<int>(std::pow(3, dimensions)) - 1 : 2 * dimensions;
  SPARSED_RETURN_IF_ERROR(
      CheckSize(std::pow(side, dimensions) * unknowns, (neighbours + 1) * unknowns));
  const int64_t depth = dimensions == 3 ? side : 1;
  const int64_t points = side * side * depth;
  return Collect(points * unknowns, points, [=](int64_t point, auto& emit) {
    const int64_t x = point % side;
    const int64_t y = point / side % side;
    const int64_t z = point / side / side;
    for (int64_t k = std::max<int64_t>(z - 1, 0); k < std::min(z + 2, depth); ++k) {
      for (int64_t j = std::max<int64_t>(y - 1, 0); j < std::min(y + 2, side); ++j) {
        for (int64_t i = std::max<int64_t>(x - 1, 0); i < std::min(x + 2, side); ++i) {
          const int distance = (i != x) + (j != y) + (k != z);
          if (distance > 1 && !corners) continue;
          const int64_t other = (k * side + j) * side + i;
          const double weight = distance == 0 ? neighbours : -1;
          for (int a = 0; a < unknowns; ++a) {
            for (int b = 0; b < unknowns; ++b) {
              emit(point * unknowns + a, other * unknowns + b, a == b ? weight : weight / 4);
            }
          }
        }
      }
    }
  });
}

// The numbers below `count`, shuffled within windows.
std::vector<int32_t> Labels(int64_t count, int64_t window, uint64_t seed) {
  std::vector<int32_t> labels(count);
  std::iota(labels.begin(), labels.end(), 0);
  for (int64_t start = 0; start < count; start += window) {
    Random(~seed, start).Shuffle(std::span(labels).subspan(start, std::min(window, count - start)));
  }
  return labels;
}

absl::StatusOr<HostObject> Road(const Options& options) {
  const int64_t side = options.size;
  SPARSED_RETURN_IF_ERROR(CheckSize(std::pow(side, 2), 2.4));
  const std::vector<int32_t> label = Labels(side * side, 1024, options.seed);
  return Collect(side * side, side * side, [&](int64_t point, auto& emit) {
    Random random(options.seed, point);
    for (const int64_t step : {int64_t{1}, side}) {
      const bool inside = point / step % side + 1 < side;
      if (random.Fraction() >= 0.6 || !inside) continue;
      const double length = random.Fraction();
      emit(label[point], label[point + step], length);
      emit(label[point + step], label[point], length);
    }
  });
}

absl::StatusOr<HostObject> Circuit(const Options& options) {
  constexpr int kHubs = 8;
  const int64_t order = options.size;
  SPARSED_RETURN_IF_ERROR(CheckSize(order, 9));
  std::array<int64_t, kHubs> hubs{};
  for (Random random(~options.seed, 0); int64_t& hub : hubs) hub = random.Below(order);
  return Collect(order, order, [&](int64_t row, auto& emit) {
    Random random(options.seed, row);
    emit(row, row, random.Fraction());
    for (int i = 0; i < 6; ++i) {
      const int64_t near = std::clamp<int64_t>(row - 2000 + random.Below(4001), 0, order - 1);
      emit(row, near, random.Fraction());
    }
    const int64_t far = random.Below(order);
    emit(hubs[row % kHubs], far, random.Fraction());
    emit(far, hubs[row % kHubs], random.Fraction());
  });
}

// R-MAT (Chakrabarti, Zhan and Faloutsos, 2004) with Graph500's probabilities and shuffled labels.
absl::StatusOr<HostObject> Rmat(const Options& options) {
  SPARSED_RETURN_IF_ERROR(CheckSize(std::exp2(options.size), options.degree));
  const int64_t order = int64_t{1} << options.size;
  const std::vector<int32_t> label = Labels(order, order, options.seed);
  return Collect(order, order * options.degree, [&](int64_t edge, auto& emit) {
    Random random(options.seed, edge);
    int64_t row = 0;
    int64_t column = 0;
    for (int level = 0; level < options.size; ++level) {
      const double draw = random.Fraction();
      const int quadrant = (draw >= 0.57) + (draw >= 0.76) + (draw >= 0.95);
      row = 2 * row + quadrant / 2;
      column = 2 * column + quadrant % 2;
    }
    emit(label[row], label[column], random.Fraction());
  });
}

absl::StatusOr<HostObject> Uniform(const Options& options) {
  SPARSED_RETURN_IF_ERROR(CheckSize(options.size, options.degree));
  return Collect(options.size, options.size * options.degree, [&](int64_t entry, auto& emit) {
    Random random(options.seed, entry);
    const int64_t column = random.Below(options.size);
    emit(entry / options.degree, column, random.Fraction());
  });
}

absl::StatusOr<HostObject> Ones(const Options& options) {
  SPARSED_ASSIGN_OR_RETURN(HostArray values, HostArray::Allocate(DType::kF64, options.size));
  std::ranges::fill(values.As<double>(), 1);
  return HostDense{{options.size}, values};
}

absl::StatusOr<HostObject> RandomVector(const Options& options) {
  SPARSED_ASSIGN_OR_RETURN(const HostArray values, RandomValues(options.size, options.seed));
  return HostDense{{options.size}, values};
}

constexpr auto kKinds = std::to_array<Kind>({
    {"poisson2d", "5-point Laplacian on a SIZE x SIZE grid", 100,
     [](const Options& options) { return Stencil(options.size, 2, false, 1); }},
    {"stencil27", "27-point Laplacian on a SIZE^3 grid", 20,
     [](const Options& options) { return Stencil(options.size, 3, true, 1); }},
    {"fem3", "the same with 3 unknowns a point", 15,
     [](const Options& options) { return Stencil(options.size, 3, true, 3); }},
    {"road", "60% of the edges of a SIZE x SIZE grid, renumbered locally", 100, Road},
    {"circuit", "SIZE rows: a band and 8 hubs", 10000, Circuit},
    {"rmat", "power-law graph of 2^SIZE vertices, DEGREE edges each", 14, Rmat},
    {"uniform", "SIZE rows of DEGREE random columns", 10000, Uniform},
    {"ones", "vector of SIZE ones", 10000, Ones},
    {"random", "vector of SIZE numbers from [0, 1)", 10000, RandomVector},
});

}  // namespace

std::span<const Kind> Kinds() { return kKinds; }

absl::StatusOr<HostObject> Generate(std::string_view kind, Options options) {
  const auto* found = std::ranges::find(kKinds, kind, &Kind::name);
  if (found == kKinds.end()) return Invalid("there is no generator {}", Quoted(kind));
  if (options.size < 0 || options.degree < 0)
    return Invalid("size and degree must not be negative");
  if (options.size == 0) options.size = found->default_size;
  if (options.degree == 0) options.degree = 16;
  return found->make(options);
}

absl::StatusOr<HostArray> RandomValues(int64_t count, uint64_t seed) {
  SPARSED_ASSIGN_OR_RETURN(HostArray values, HostArray::Allocate(DType::kF64, count));
  ParallelForEach(count, [&](int64_t i) { values.As<double>()[i] = Random(seed, i).Fraction(); });
  return values;
}

}  // namespace sparsed::generate
