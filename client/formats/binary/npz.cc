#include "client/formats/binary/npz.h"

#include <algorithm>
#include <map>
#include <span>
#include <string>
#include <utility>
#include <vector>

#include "client/formats/binary/elements.h"
#include "client/formats/binary/npy.h"
#include "client/formats/check.h"
#include "client/formats/entries.h"
#include "client/formats/io/archive.h"
#include "kernels/core/status.h"
#include "kernels/core/text.h"

namespace sparsed::formats {
namespace {

// The members of an archive that save_npz wrote.
struct Members {
  std::string format;
  std::map<std::string, HostDense> arrays;

  absl::StatusOr<HostDense> Get(const std::string& name, size_t rank) const {
    const auto found = arrays.find(name);
    if (found == arrays.end()) return Invalid("the array {} is missing", Quoted(name));
    const HostDense& array = found->second;
    if (array.shape.size() == rank) return array;
    return Invalid("the array {} has {} dimensions, not {}", Quoted(name), array.shape.size(),
                   rank);
  }

  absl::StatusOr<HostArray> Integers(const std::string& name) const {
    SPARSED_ASSIGN_OR_RETURN(const HostDense array, Get(name, 1));
    if (IsInteger(array.values.dtype())) return array.values;
    return Invalid("the array {} does not hold integers", Quoted(name));
  }

  absl::StatusOr<HostDense> Values(size_t rank) const {
    SPARSED_ASSIGN_OR_RETURN(HostDense array, Get("data", rank));
    SPARSED_ASSIGN_OR_RETURN(array.values, AsSparseValues(array.values));
    return array;
  }
};

std::string ArrayName(std::string member) {
  if (member.ends_with(".npy")) member.resize(member.size() - 4);
  return member;
}

absl::StatusOr<std::vector<std::string>> ListArrays(InputFile& file) {
  SPARSED_ASSIGN_OR_RETURN(const auto zip, ArchiveReader::OpenZip(file));
  std::vector<std::string> names;
  while (true) {
    SPARSED_ASSIGN_OR_RETURN(const auto member, zip->NextMember());
    if (!member) return names;
    names.push_back(ArrayName(*member));
  }
}

absl::Status ReadMember(Source& source, const std::string& name, Members& members) {
  if (name == "format") {
    SPARSED_ASSIGN_OR_RETURN(members.format, ReadNpyString(source));
  } else if (name == "shape" || name == "data" || name == "indptr" || name == "indices" ||
             name == "row" || name == "col" || name == "coords" || name == "offsets") {
    SPARSED_ASSIGN_OR_RETURN(members.arrays[name], ReadNpy(source));
  }
  return absl::OkStatus();
}

absl::StatusOr<Members> ReadMembers(ArchiveReader& zip) {
  Members members;
  while (true) {
    SPARSED_ASSIGN_OR_RETURN(const auto member, zip.NextMember());
    if (!member) return members;
    const std::string name = ArrayName(*member);
    SPARSED_RETURN_IF_ERROR(WithContext(ReadMember(zip, name, members), "array " + Quoted(name)));
  }
}

absl::Status AllocateCoordinates(HostSparse& matrix, int64_t entries) {
  matrix.format = SparseFormat::kCoo;
  SPARSED_ASSIGN_OR_RETURN(matrix.row_indices, HostArray::Allocate(DType::kI32, entries));
  SPARSED_ASSIGN_OR_RETURN(matrix.column_indices, HostArray::Allocate(DType::kI32, entries));
  return absl::OkStatus();
}

// Zeros are padding in DIA, so they are dropped, as SciPy's own conversions do.
absl::Status FillFromDiagonals(const Members& members, HostSparse& matrix) {
  SPARSED_ASSIGN_OR_RETURN(const HostArray offsets, members.Integers("offsets"));
  SPARSED_ASSIGN_OR_RETURN(const HostDense data, members.Values(2));
  if (offsets.size() != data.shape[0]) {
    return Invalid("there are {} offsets for {} diagonals", offsets.size(), data.shape[0]);
  }
  return VisitReal(data.values.dtype(), [&]<typename T>(T) -> absl::Status {
    const auto for_each_nonzero = [&](auto visit) {
      for (int64_t diagonal = 0; diagonal < offsets.size(); ++diagonal) {
        const int64_t offset = std::clamp(IndexAt(offsets, diagonal), -matrix.rows, matrix.columns);
        const int64_t end = std::min({data.shape[1], matrix.columns, matrix.rows + offset});
        for (int64_t column = std::max<int64_t>(offset, 0); column < end; ++column) {
          const T value = data.values.As<T>()[diagonal * data.shape[1] + column];
          if (value != 0) visit(column - offset, column, value);
        }
      }
    };
    int64_t entries = 0;
    for_each_nonzero([&](int64_t, int64_t, T) { ++entries; });
    SPARSED_RETURN_IF_ERROR(AllocateCoordinates(matrix, entries));
    SPARSED_ASSIGN_OR_RETURN(matrix.values, HostArray::Allocate(DTypeOf<T>(), entries));
    int64_t entry = 0;
    for_each_nonzero([&](int64_t row, int64_t column, T value) {
      matrix.row_indices.As<int32_t>()[entry] = row;
      matrix.column_indices.As<int32_t>()[entry] = column;
      matrix.values.As<T>()[entry++] = value;
    });
    return absl::OkStatus();
  });
}

absl::Status FillFromBlocks(const Members& members, HostSparse& matrix) {
  SPARSED_ASSIGN_OR_RETURN(const HostDense data, members.Values(3));
  const int64_t height = data.shape[1];
  const int64_t width = data.shape[2];
  if (height == 0 || width == 0 || matrix.rows % height != 0 || matrix.columns % width != 0) {
    return Invalid("blocks of {}x{} do not tile a {}x{} matrix", height, width, matrix.rows,
                   matrix.columns);
  }
  // The pattern of the blocks, with values that are only counted.
  HostSparse blocks{.rows = matrix.rows / height, .columns = matrix.columns / width};
  SPARSED_ASSIGN_OR_RETURN(blocks.offsets, members.Integers("indptr"));
  SPARSED_ASSIGN_OR_RETURN(blocks.column_indices, members.Integers("indices"));
  SPARSED_ASSIGN_OR_RETURN(blocks.values, HostArray::Allocate(DType::kF32, data.shape[0]));
  SPARSED_RETURN_IF_ERROR(WithContext(Check(blocks), "counting in blocks"));

  matrix.values = data.values;
  SPARSED_RETURN_IF_ERROR(AllocateCoordinates(matrix, data.values.size()));
  ForEachEntry(blocks, 0, data.shape[0], [&](int64_t block, int64_t row, int64_t column) {
    int64_t entry = block * height * width;
    for (int64_t i = 0; i < height; ++i) {
      for (int64_t j = 0; j < width; ++j, ++entry) {
        matrix.row_indices.As<int32_t>()[entry] = row * height + i;
        matrix.column_indices.As<int32_t>()[entry] = column * width + j;
      }
    }
  });
  return absl::OkStatus();
}

// "coords" has a row for each axis, in place of "row" and "col".
absl::Status FillCoordinates(const Members& members, HostSparse& matrix) {
  matrix.format = SparseFormat::kCoo;
  if (!members.arrays.contains("coords")) {
    SPARSED_ASSIGN_OR_RETURN(matrix.row_indices, members.Integers("row"));
    SPARSED_ASSIGN_OR_RETURN(matrix.column_indices, members.Integers("col"));
    return absl::OkStatus();
  }
  SPARSED_ASSIGN_OR_RETURN(const HostDense coords, members.Get("coords", 2));
  if (coords.shape[0] != 2 || !IsInteger(coords.values.dtype())) {
    return Invalid("the array \"coords\" does not hold two rows of integers");
  }
  const auto whole = std::make_shared<HostArray>(coords.values);
  const auto row = [&](int64_t i) {
    return HostArray(whole->dtype(), coords.shape[1],
                     {whole, whole->data() + i * whole->bytes() / 2});
  };
  matrix.row_indices = row(0);
  matrix.column_indices = row(1);
  return absl::OkStatus();
}

absl::Status Fill(const Members& members, HostSparse& matrix) {
  if (members.format == "dia") return FillFromDiagonals(members, matrix);
  if (members.format == "bsr") return FillFromBlocks(members, matrix);
  if (members.format == "coo") {
    SPARSED_RETURN_IF_ERROR(FillCoordinates(members, matrix));
  } else if (members.format == "csr" || members.format == "csc") {
    matrix.format = members.format == "csr" ? SparseFormat::kCsr : SparseFormat::kCsc;
    HostArray& indices = members.format == "csr" ? matrix.column_indices : matrix.row_indices;
    SPARSED_ASSIGN_OR_RETURN(matrix.offsets, members.Integers("indptr"));
    SPARSED_ASSIGN_OR_RETURN(indices, members.Integers("indices"));
  } else {
    return Invalid("the sparse format {} is not csr, csc, coo, dia or bsr", Quoted(members.format));
  }
  SPARSED_ASSIGN_OR_RETURN(const HostDense data, members.Values(1));
  matrix.values = data.values;
  return Check(matrix);
}

// Booleans add as "or", so of the true entries in one place, only one may count as 1.
void ZeroRepeatedEntries(HostSparse& matrix) {
  const std::span<double> values = matrix.values.As<double>();
  std::vector<std::pair<int64_t, int64_t>> places;  // Each with its entry.
  ForEachEntry(matrix, 0, matrix.values.size(), [&](int64_t entry, int64_t row, int64_t column) {
    if (values[entry] != 0) places.emplace_back(row * matrix.columns + column, entry);
  });
  if (!std::ranges::is_sorted(places)) std::ranges::sort(places);
  for (size_t i = 1; i < places.size(); ++i) {
    if (places[i].first == places[i - 1].first) values[places[i].second] = 0;
  }
}

absl::StatusOr<HostObject> ReadSparse(ArchiveReader& zip) {
  SPARSED_ASSIGN_OR_RETURN(const Members members, ReadMembers(zip));
  SPARSED_ASSIGN_OR_RETURN(const HostArray shape, members.Integers("shape"));
  if (shape.size() != 2) {
    return Invalid("a sparse matrix has 2 dimensions, and this array has {}", shape.size());
  }
  HostSparse matrix{.rows = IndexAt(shape, 0), .columns = IndexAt(shape, 1)};
  SPARSED_RETURN_IF_ERROR(CheckDimensions(matrix.rows, matrix.columns));
  SPARSED_RETURN_IF_ERROR(Fill(members, matrix));
  if (members.arrays.at("data").values.dtype() == DType::kBool) ZeroRepeatedEntries(matrix);
  return matrix;
}

absl::Status WriteMember(ArchiveWriter& zip, const std::string& name, const std::string& header,
                         std::string_view data) {
  SPARSED_RETURN_IF_ERROR(zip.StartMember(name + ".npy", std::ssize(header) + std::ssize(data)));
  SPARSED_RETURN_IF_ERROR(zip.Write(header));
  return zip.Write(data);
}

absl::Status WriteArray(ArchiveWriter& zip, const std::string& name, const HostDense& array) {
  SPARSED_ASSIGN_OR_RETURN(const std::string_view type_name, NpyTypeName(array.values.dtype()));
  return WriteMember(zip, name, NpyHeader(type_name, array.shape), BytesOf(array.values));
}

absl::Status WriteSparse(ArchiveWriter& zip, const HostSparse& matrix) {
  const auto write_indices = [&](const std::string& name, const HostArray& array) {
    return WriteArray(zip, name, {{array.size()}, TypedIndices(array)});
  };
  SPARSED_RETURN_IF_ERROR(
      WriteMember(zip, "format", NpyHeader("|S3", {}), SparseFormatName(matrix.format)));
  SPARSED_RETURN_IF_ERROR(
      write_indices("shape", HostArray::From(Shape{matrix.rows, matrix.columns})));
  if (matrix.format == SparseFormat::kCoo) {
    SPARSED_RETURN_IF_ERROR(write_indices("row", matrix.row_indices));
    SPARSED_RETURN_IF_ERROR(write_indices("col", matrix.column_indices));
  } else {
    SPARSED_RETURN_IF_ERROR(write_indices("indptr", matrix.offsets));
    SPARSED_RETURN_IF_ERROR(write_indices("indices", matrix.format == SparseFormat::kCsr
                                                         ? matrix.column_indices
                                                         : matrix.row_indices));
  }
  return WriteArray(zip, "data", {{matrix.values.size()}, matrix.values});
}

}  // namespace

absl::StatusOr<HostObject> ReadNpz(InputFile& file, const std::optional<std::string>& name) {
  SPARSED_ASSIGN_OR_RETURN(const std::vector<std::string> names, ListArrays(file));
  SPARSED_ASSIGN_OR_RETURN(const auto zip, ArchiveReader::OpenZip(file));
  if (names.empty()) return Invalid("the archive holds no arrays");
  if (name || names.size() == 1) {
    const auto wanted = name ? std::ranges::find(names, ArrayName(*name)) : names.begin();
    if (wanted == names.end()) {
      return Invalid("the archive has no array {}; it holds {}", Quoted(*name), ListNames(names));
    }
    for (auto member = names.begin(); member <= wanted; ++member) {
      SPARSED_RETURN_IF_ERROR(zip->NextMember().status());
    }
    return ReadNpy(*zip);
  }
  const auto holds = [&](std::string_view array) { return std::ranges::count(names, array) > 0; };
  if (holds("format")) return ReadSparse(*zip);
  const bool parts = holds("indptr") || holds("coords") || (holds("row") && holds("col"));
  return Invalid(
      "the archive holds {} arrays ({}); name one as FILE:NAME{}", names.size(), ListNames(names),
      parts ? ", or save the sparse matrix with scipy.sparse.save_npz, which records its format"
            : "");
}

absl::Status WriteNpz(const HostObject& object, Sink& sink) {
  SPARSED_ASSIGN_OR_RETURN(const auto zip, ArchiveWriter::Open(sink, ArchiveWriter::Kind::kZip));
  const auto* matrix = std::get_if<HostSparse>(&object);
  SPARSED_RETURN_IF_ERROR(matrix ? WriteSparse(*zip, *matrix)
                                 : WriteArray(*zip, "arr_0", std::get<HostDense>(object)));
  return zip->Finish();
}

}  // namespace sparsed::formats
