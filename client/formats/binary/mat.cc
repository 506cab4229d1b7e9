// Damaged files can crash matio and HDF5, or make them allocate what a header claims. So they run
// in a child process, which sends a Reply and then the raw arrays.
#include "client/formats/binary/mat.h"

#include <matio.h>

#include <algorithm>
#include <array>
#include <vector>

#include "client/formats/binary/elements.h"
#include "client/formats/check.h"
#include "client/formats/io/child_process.h"
#include "kernels/core/status.h"
#include "kernels/core/text.h"

namespace sparsed::formats {
namespace {

using Kind = ElementType::Kind;

constexpr char kCollectionMatrix[] = "Problem.A";

struct Reply {
  std::array<char, 1024> error = {};  // If not empty, nothing else counts.
  bool sparse = false;
  ElementType type;
  int rank = 0;
  std::array<int64_t, kMaxRank> extents = {};
  int64_t entries = 0;
};

// The child's side. It frees nothing, since it ends at once.

struct Contents {
  Reply reply;
  std::vector<std::string_view> arrays;
};

struct Variables {
  std::vector<std::string> names;
  std::vector<matvar_t*> arrays;
};

// matio reports many failures to its log alone.
bool complained = false;

void NoteComplaint(int level, char* /*message*/) {
  complained |= level <= (MATIO_LOG_LEVEL_WARNING);
}

void AddArrays(const std::string& name, matvar_t* variable, Variables& found) {
  if (variable == nullptr || name.empty()) return;
  if (variable->class_type >= MAT_C_SPARSE && variable->class_type <= MAT_C_UINT64) {
    found.names.push_back(name);
    found.arrays.push_back(variable);
  } else if (variable->class_type == MAT_C_STRUCT &&
             std::all_of(variable->dims, variable->dims + variable->rank,
                         [](size_t extent) { return extent == 1; })) {
    for (unsigned i = 0; i < Mat_VarGetNumberOfFields(variable); ++i) {
      AddArrays(name + "." + Mat_VarGetStructFieldnames(variable)[i],
                Mat_VarGetStructFieldByIndex(variable, i, 0), found);
    }
  }
}

absl::StatusOr<size_t> Choose(const std::vector<std::string>& names,
                              const std::optional<std::string>& name) {
  const auto found = std::ranges::find(names, name.value_or(kCollectionMatrix));
  if (found != names.end()) return found - names.begin();
  if (complained) {
    return Invalid("the MATLAB file is damaged or cut short after {}",
                   names.empty() ? "its header" : Quoted(names.back()));
  }
  if (names.empty()) {
    return Invalid(
        "the file holds no numeric array, alone or in a struct, that matio recognises; if "
        "hdf5storage or h5py wrote it, load it with that and save it with scipy.io.savemat");
  }
  if (name) {
    return Invalid("the file has no numeric array {}; it holds {}", Quoted(*name),
                   ListNames(names));
  }
  if (names.size() == 1) return 0;
  return Invalid("the file holds {} arrays ({}); name one as FILE:NAME", names.size(),
                 ListNames(names));
}

std::optional<ElementType> TypeOf(matio_types type) {
  const int bytes = static_cast<int>(Mat_SizeOf(type));
  switch (type) {
    case MAT_T_SINGLE:
    case MAT_T_DOUBLE: return ElementType{Kind::kFloat, bytes};
    case MAT_T_INT8:
    case MAT_T_INT16:
    case MAT_T_INT32:
    case MAT_T_INT64: return ElementType{Kind::kSigned, bytes};
    case MAT_T_UINT8:
    case MAT_T_UINT16:
    case MAT_T_UINT32:
    case MAT_T_UINT64: return ElementType{Kind::kUnsigned, bytes};
    default: return std::nullopt;
  }
}

absl::StatusOr<Contents> Load(mat_t* file, matvar_t& array) {
  absl::Status damaged = Invalid("it is damaged or cut short");
  if (array.isComplex != 0) return Invalid("complex values are not supported");
  complained = false;
  if (Mat_VarReadDataAll(file, &array) != 0 || complained || array.rank < 2) return damaged;
  // Version 4 tells this only with the values.
  if (array.isComplex != 0) return Invalid("complex values are not supported");
  const Shape shape(array.dims, array.dims + array.rank);
  SPARSED_ASSIGN_OR_RETURN(const int64_t count, CheckedElementCount(shape));
  const std::optional<ElementType> type = TypeOf(array.data_type);
  Contents contents{{.sparse = array.class_type == MAT_C_SPARSE,
                     .type = type.value_or(ElementType()),
                     .rank = array.rank,
                     .entries = count}};
  Reply& reply = contents.reply;
  std::ranges::copy(shape, reply.extents.begin());
  const auto add = [&](const void* data, int64_t bytes) {
    contents.arrays.emplace_back(static_cast<const char*>(data), bytes);
  };

  const void* values = array.data;
  if (reply.sparse) {
    const auto* matrix = static_cast<const mat_sparse_t*>(array.data);
    if (matrix == nullptr || array.rank != 2 || matrix->njc != shape[1] + 1) return damaged;
    reply.entries = matrix->jc[shape[1]];
    if (reply.entries > std::min(matrix->nir, matrix->ndata)) return damaged;
    // matio takes the values of a logical matrix for bytes, but some writers store doubles.
    if (array.isLogical != 0 && matrix->ndata == int64_t{8} * matrix->nir) reply.type = {};
    add(matrix->jc, int64_t{4} * matrix->njc);
    add(matrix->ir, 4 * reply.entries);
    values = matrix->data;
  } else if (array.isLogical != 0 && reply.type.bytes == 1) {
    reply.type.kind = Kind::kBool;
  }
  if (reply.entries > 0 && (!type || values == nullptr)) return damaged;
  add(values, reply.entries * reply.type.bytes);
  return contents;
}

absl::StatusOr<Contents> Load(const std::filesystem::path& path,
                              const std::optional<std::string>& name) {
  Mat_LogInitFunc("sparsed", NoteComplaint);
  mat_t* const file = Mat_Open(path.c_str(), MAT_ACC_RDONLY);
  if (file == nullptr) return Invalid("the MATLAB header is damaged or cut short");
  Variables found;
  while (matvar_t* const variable = Mat_VarReadNextInfo(file)) {
    AddArrays(variable->name == nullptr ? "" : variable->name, variable, found);
    complained = false;  // Of objects, for instance, which do no harm to the other variables.
  }
  SPARSED_ASSIGN_OR_RETURN(const size_t chosen, Choose(found.names, name));
  absl::StatusOr<Contents> contents = Load(file, *found.arrays[chosen]);
  if (contents.ok()) return contents;
  return WithContext(contents.status(), "the MATLAB variable " + Quoted(found.names[chosen]));
}

void Send(const absl::StatusOr<Contents>& loaded, Sink& parent) {
  Contents contents = loaded.value_or(Contents());
  Reply& reply = contents.reply;
  loaded.status().message().copy(reply.error.data(), reply.error.size() - 1);
  parent.Write({reinterpret_cast<const char*>(&reply), sizeof reply}).IgnoreError();
  for (const std::string_view array : contents.arrays) parent.Write(array).IgnoreError();
}

// The parent's side.

absl::StatusOr<HostObject> ReceiveSparse(Source& child, const Reply& reply) {
  HostSparse matrix{SparseFormat::kCsc, reply.extents[0], reply.extents[1]};
  SPARSED_RETURN_IF_ERROR(CheckDimensions(matrix.rows, matrix.columns));
  const Kind offsets = reply.entries > INT32_MAX ? Kind::kUnsigned : Kind::kSigned;
  SPARSED_ASSIGN_OR_RETURN(matrix.offsets, ReadElements(child, {offsets, 4}, matrix.columns + 1));
  SPARSED_ASSIGN_OR_RETURN(matrix.row_indices,
                           ReadElements(child, {Kind::kSigned, 4}, reply.entries));
  SPARSED_ASSIGN_OR_RETURN(const HostArray values, ReadElements(child, reply.type, reply.entries));
  SPARSED_ASSIGN_OR_RETURN(matrix.values, AsSparseValues(values));
  SPARSED_RETURN_IF_ERROR(Check(matrix));
  return matrix;
}

absl::StatusOr<HostObject> Receive(Source& child) {
  Reply reply;
  SPARSED_ASSIGN_OR_RETURN(const int64_t got, child.Read(&reply, sizeof reply));
  if (got != sizeof reply) return Invalid("the MATLAB file is damaged: matio gave up on it");
  if (reply.error[0] != '\0') return Invalid("{}", reply.error.data());
  if (reply.sparse) return ReceiveSparse(child, reply);
  HostDense array{Shape(reply.extents.begin(), reply.extents.begin() + reply.rank)};
  if (reply.rank == 2 && array.shape[1] == 1) array.shape.pop_back();
  SPARSED_ASSIGN_OR_RETURN(const HostArray values, ReadElements(child, reply.type, reply.entries));
  SPARSED_ASSIGN_OR_RETURN(array.values, FromFortranOrder(values, array.shape));
  return array;
}

}  // namespace

absl::StatusOr<HostObject> ReadMat(InputFile& file, const std::filesystem::path& path,
                                   const std::optional<std::string>& name) {
  if (file.size() == 0) return Invalid("a MATLAB file cannot be read from a pipe");
  SPARSED_RETURN_IF_ERROR(CheckMat(file));
  // Deflate shrinks data up to 1,032 times, and a whole f64 may be stored in one byte.
  constexpr int64_t kMaxGrowth = 10'000;
  const ChildProcess::Limits limits = {
      .bytes = std::min(HostMemoryBytes(), (256 << 20) + kMaxGrowth * file.size()),
      .cpu_seconds = 5 + file.size() / 10'000};
  SPARSED_ASSIGN_OR_RETURN(const auto child, ChildProcess::Start(limits, [&](Sink& parent) {
                             Send(Load(path, name), parent);
                           }));
  return Receive(*child);
}

}  // namespace sparsed::formats
