#include "kernels/spgemm/cuda/long_rows.h"

#include <algorithm>
#include <numeric>

#include "kernels/core/status.h"
#include "kernels/spgemm/cuda/phases.h"
#include "kernels/spgemm/cuda/tuning.h"

namespace sparsed::cuda::spgemm {
namespace {

static_assert(kPieceSegments < kLongRow, "S must have no long rows");
static_assert(kLongRow / kSegment >= MergeTuning::kWays, "rows that lie apart in C are not merged");

absl::StatusOr<CsrPattern> Multiply(const Rows& a, const CsrPattern& b, Stream& stream) {
  return FindPattern(a, b, [](const ProductSize&) { return absl::OkStatus(); }, stream);
}

// One field of each row.
template <typename T>
absl::StatusOr<DeviceArray> Upload(std::span<const LongRow> rows, int64_t LongRow::* field,
                                   Stream& stream) {
  std::vector<T> numbers;
  for (const LongRow& row : rows) numbers.push_back(static_cast<T>(row.*field));
  return stream.ToDevice(HostArray::From(std::move(numbers)));
}

// The pattern of S: row i has the columns from starts[i] to starts[i + 1] - 1.
absl::StatusOr<CsrPattern> Adder(const std::vector<int32_t>& starts, Stream& stream) {
  std::vector<int32_t> columns(starts.back());
  std::iota(columns.begin(), columns.end(), 0);
  CsrPattern s{std::ssize(starts) - 1, starts.back()};
  SPARSED_ASSIGN_OR_RETURN(s.offsets, stream.ToDevice(HostArray::From(starts)));
  SPARSED_ASSIGN_OR_RETURN(s.indices, stream.ToDevice(HostArray::From(std::move(columns))));
  return s;
}

// The union of each group of rows.
absl::StatusOr<CsrPattern> Unite(const std::vector<int32_t>& starts, const CsrPattern& rows,
                                 Stream& stream) {
  SPARSED_ASSIGN_OR_RETURN(const CsrPattern s, Adder(starts, stream));
  return Multiply(Rows::Of(s), rows, stream);
}

// The union of two patterns of one row each. Frees them before it multiplies.
absl::StatusOr<CsrPattern> UniteTwo(CsrPattern first, CsrPattern second, Stream& stream) {
  const int64_t entries = first.entries() + second.entries();
  CsrPattern both{2, first.columns};
  SPARSED_ASSIGN_OR_RETURN(
      both.offsets,
      stream.ToDevice(HostArray::From(std::vector<int64_t>{0, first.entries(), entries})));
  SPARSED_ASSIGN_OR_RETURN(both.indices, stream.Allocate(DType::kI32, entries));
  std::byte* to = both.indices.data();
  for (CsrPattern* row : {&first, &second}) {
    SPARSED_RETURN_IF_ERROR(stream.Copy(to, row->indices.data(), row->indices.bytes()));
    to += row->indices.bytes();
    *row = {};
  }
  return Unite({0, 2}, both, stream);
}

}  // namespace

absl::StatusOr<LongRows> LongRows::Cut(const Rows& a, const CsrPattern& b, const LongRow* listed,
                                       int64_t count, Stream& stream) {
  LongRows result(a, b);
  if (count == 0) return result;
  result.rows_.resize(count);
  SPARSED_RETURN_IF_ERROR(stream.CopyToHost(result.rows_.data(), listed, count * sizeof(LongRow)));
  std::ranges::sort(result.rows_, {}, &LongRow::row);

  std::vector<int64_t> begins;
  std::vector<int64_t> ends;
  for (const LongRow& row : result.rows_) {
    for (int64_t begin = row.a_begin; begin < row.a_end; begin += kSegment) {
      begins.push_back(begin);
      ends.push_back(std::min(begin + kSegment, row.a_end));
    }
    result.first_segments_.push_back(std::ssize(begins));
  }
  const int64_t segments = std::ssize(begins);
  SPARSED_ASSIGN_OR_RETURN(result.begins_, stream.ToDevice(HostArray::From(std::move(begins))));
  SPARSED_ASSIGN_OR_RETURN(result.ends_, stream.ToDevice(HostArray::From(std::move(ends))));

  SPARSED_ASSIGN_OR_RETURN(const DeviceCounters counters, DeviceCounters::Create(0, stream));
  SPARSED_ASSIGN_OR_RETURN(const DeviceArray extents,
                           FindRowExtents(result.Segments(0, segments), {}, b, counters, stream));
  result.extents_.resize(segments);
  SPARSED_RETURN_IF_ERROR(
      stream.CopyToHost(result.extents_.data(), extents.data(), extents.bytes()));
  return result;
}

Rows LongRows::Segments(int64_t first, int64_t end) const {
  return {end - first, (end - first) * kSegment, OffsetsView(begins_, first),
          OffsetsView(ends_, first), a_.indices};
}

ProductSize LongRows::LeastSize() const {
  ProductSize size;
  for (size_t row = 0; row < rows_.size(); ++row) {
    int32_t longest = 0;
    for (int64_t i = first_segments_[row]; i < first_segments_[row + 1]; ++i) {
      size.products += extents_[i].products;
      longest = std::max(longest, extents_[i].longest);
    }
    size.entries += longest;
  }
  return size;
}

LongRows::Piece LongRows::PieceFrom(int64_t first, Stream& stream) const {
  // An entry takes up to 12 bytes. Asking for 24 leaves half of the free memory to other work.
  int64_t room = stream.device().budget().Room(24 * kPieceEntries) / 24;
  const int64_t furthest = std::min(first + kPieceSegments, first_segments_.back());
  int64_t end = first;
  for (; end < furthest; ++end) {
    const RowExtent& extent = extents_[end];
    room -= std::min<int64_t>(extent.products, extent.end_column - extent.first_column);
    if (room < 0 && end > first) break;
  }

  const auto row = std::ranges::upper_bound(first_segments_, first) - 1;
  const bool resumes = *row != first;
  Piece piece{.first = first, .starts = {0}, .resumes = resumes, .finishes = row[1] <= end};
  piece.end = std::min(end, row[1]);
  piece.starts.push_back(static_cast<int32_t>(piece.end - first));
  for (auto next = row + 2; !resumes && next != first_segments_.end() && *next <= end; ++next) {
    piece.end = *next;
    piece.starts.push_back(static_cast<int32_t>(piece.end - first));
  }
  piece.rows = std::span(rows_).subspan(row - first_segments_.begin(), piece.starts.size() - 1);
  return piece;
}

absl::StatusOr<std::vector<FoundRows>> LongRows::Pattern(SizeCheck check, Stream& stream) const {
  std::vector<FoundRows> found;
  ProductSize size;
  CsrPattern rows;
  for (int64_t first = 0; first < first_segments_.back();) {
    const Piece piece = PieceFrom(first, stream);
    SPARSED_ASSIGN_OR_RETURN(CsrPattern partial,
                             Multiply(Segments(piece.first, piece.end), b_, stream));
    SPARSED_ASSIGN_OR_RETURN(partial, Unite(piece.starts, partial, stream));
    if (piece.resumes) {
      SPARSED_ASSIGN_OR_RETURN(partial, UniteTwo(std::move(rows), std::move(partial), stream));
    }
    rows = std::move(partial);
    first = piece.end;
    if (!piece.finishes) continue;

    size.entries += rows.entries();
    SPARSED_RETURN_IF_ERROR(check(size));
    SPARSED_ASSIGN_OR_RETURN(DeviceArray numbers,
                             Upload<int32_t>(piece.rows, &LongRow::row, stream));
    found.push_back({std::move(numbers), rows});
  }
  return found;
}

absl::Status LongRows::Sum(const NumericJob& job, Stream& stream) const {
  const DType dtype = job.c_values.dtype();
  for (int64_t first = 0; first < first_segments_.back();) {
    const Piece piece = PieceFrom(first, stream);
    const Rows segments = Segments(piece.first, piece.end);
    Csr partial;
    SPARSED_ASSIGN_OR_RETURN(partial.pattern, Multiply(segments, b_, stream));
    SPARSED_ASSIGN_OR_RETURN(partial.values, stream.Allocate(dtype, partial.pattern.entries()));
    SPARSED_RETURN_IF_ERROR(FindValues({segments, job.a_values, job.b, Rows::Of(partial.pattern),
                                        partial.values, Target::kProduct},
                                       stream));

    SPARSED_ASSIGN_OR_RETURN(const CsrPattern s, Adder(piece.starts, stream));
    SPARSED_ASSIGN_OR_RETURN(const HostArray host_ones,
                             HostArray::From(std::vector<double>(s.entries(), 1)).Cast(dtype));
    SPARSED_ASSIGN_OR_RETURN(const DeviceArray ones, stream.ToDevice(host_ones));
    SPARSED_ASSIGN_OR_RETURN(const DeviceArray begins,
                             Upload<int64_t>(piece.rows, &LongRow::c_begin, stream));
    SPARSED_ASSIGN_OR_RETURN(const DeviceArray ends,
                             Upload<int64_t>(piece.rows, &LongRow::c_end, stream));
    const Rows c{s.rows, job.c.entries, OffsetsView(begins), OffsetsView(ends), job.c.indices};
    SPARSED_RETURN_IF_ERROR(FindValues(
        {Rows::Of(s), ones, partial, c, job.c_values, job.target, piece.resumes}, stream));
    first = piece.end;
  }
  return absl::OkStatus();
}

}  // namespace sparsed::cuda::spgemm
