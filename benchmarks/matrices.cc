#include "benchmarks/matrices.h"

#include <algorithm>
#include <vector>

#include "client/formats/file.h"
#include "client/generate/generate.h"
#include "kernels/core/parallel.h"
#include "kernels/core/status.h"
#include "kernels/core/text.h"
#include "kernels/ops/assemble.h"

namespace sparsed::bench {
namespace {

absl::StatusOr<CsrPattern> PatternOf(const HostObject& object, Stream& stream) {
  const auto* matrix = std::get_if<HostSparse>(&object);
  if (matrix == nullptr) return Invalid("a benchmark needs a sparse matrix, not a dense array");
  RawPattern raw{matrix->format, matrix->rows, matrix->columns};
  SPARSED_ASSIGN_OR_RETURN(raw.offsets, stream.ToDevice(matrix->offsets));
  SPARSED_ASSIGN_OR_RETURN(raw.row_indices, stream.ToDevice(matrix->row_indices));
  SPARSED_ASSIGN_OR_RETURN(raw.column_indices, stream.ToDevice(matrix->column_indices));
  SPARSED_ASSIGN_OR_RETURN(Assembly assembly, Assemble(raw, stream));
  if (assembly.pattern.entries() == 0 || assembly.pattern.entries() > INT32_MAX) {
    return Invalid("a benchmark needs from 1 to {} entries", INT32_MAX);
  }
  return assembly.pattern;
}

// Element i is array[i % period] + i / period * step.
absl::StatusOr<DeviceArray> Repeat(const DeviceArray& array, int64_t period, int64_t step,
                                   int64_t size, Stream& stream) {
  SPARSED_ASSIGN_OR_RETURN(const HostArray once, stream.ToHost(array));
  std::vector<int32_t> all(size);
  ParallelForEach(size,
                  [&](int64_t i) { all[i] = once.As<int32_t>()[i % period] + i / period * step; });
  return stream.ToDevice(HostArray::From(std::move(all)));
}

}  // namespace

absl::StatusOr<CsrPattern> GeneratePattern(const Generated& generated, Stream& stream) {
  SPARSED_ASSIGN_OR_RETURN(const HostObject matrix,
                           generate::Generate(generated.kind, {generated.size, generated.degree}));
  return PatternOf(matrix, stream);
}

absl::StatusOr<CsrPattern> ReadPattern(const std::filesystem::path& path, Stream& stream) {
  SPARSED_ASSIGN_OR_RETURN(const HostObject matrix, formats::ReadFile(path));
  return PatternOf(matrix, stream);
}

absl::StatusOr<CsrPattern> Repeated(const CsrPattern& a, int64_t copies, Stream& stream) {
  copies =
      std::clamp<int64_t>(copies, 1, kMaxDimension / std::max({a.rows, a.columns, a.entries()}));
  CsrPattern all{a.rows * copies, a.columns * copies};
  SPARSED_ASSIGN_OR_RETURN(all.offsets,
                           Repeat(a.offsets, a.rows, a.entries(), all.rows + 1, stream));
  SPARSED_ASSIGN_OR_RETURN(all.indices,
                           Repeat(a.indices, a.entries(), a.columns, a.entries() * copies, stream));
  return all;
}

absl::StatusOr<DeviceArray> RandomArray(DType dtype, int64_t size, uint64_t seed, Stream& stream) {
  // Drawing billions on the host would take longer than the suites, so they repeat after a prime.
  constexpr int64_t kPeriod = 4'000'037;
  SPARSED_ASSIGN_OR_RETURN(const HostArray drawn,
                           generate::RandomValues(std::min(size, kPeriod), seed));
  SPARSED_ASSIGN_OR_RETURN(const HostArray values, drawn.Cast(dtype));
  SPARSED_ASSIGN_OR_RETURN(DeviceArray all, stream.Allocate(dtype, size));
  SPARSED_RETURN_IF_ERROR(stream.CopyToDevice(all.data(), values.data(), values.bytes()));
  for (int64_t done = values.bytes(); done < all.bytes(); done *= 2) {
    SPARSED_RETURN_IF_ERROR(
        stream.Copy(all.data() + done, all.data(), std::min(done, all.bytes() - done)));
  }
  return all;
}

}  // namespace sparsed::bench
