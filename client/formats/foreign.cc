#include "client/formats/foreign.h"

#include <string>
#include <vector>

#include "absl/strings/ascii.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_split.h"
#include "kernels/core/text.h"

namespace sparsed::formats {
namespace {

constexpr char kSaveInOctave[] = "in Octave, load it and run save -v7 a.mat";

std::vector<std::string> FirstLines(std::string_view head, size_t count) {
  std::vector<std::string> lines;
  while (!head.empty() && lines.size() < count) {
    const std::string line(head.substr(0, head.find('\n')));
    head.remove_prefix(line.size() + 1);
    lines.emplace_back(absl::StripAsciiWhitespace(line));
  }
  lines.resize(count);
  return lines;
}

// The third line starts with a type such as RUA, and the fourth with a Fortran format.
bool IsHarwellBoeing(const std::vector<std::string>& lines) {
  const std::string type = absl::AsciiStrToLower(lines[2]);
  return type.find_first_of("rcpiq") == 0 && type.find_first_of("suhzr", 1) == 1 &&
         type.find_first_of("ae", 2) == 2 && type.find(' ') == 3 && lines[3].starts_with('(');
}

// The comments that open Octave's text, which describe its first variable.
class OctaveHeader {
 public:
  explicit OctaveHeader(std::string_view head) : lines_(FirstLines(head, 8)) {}

  bool found() const { return Field("name") && Field("type"); }

  std::optional<std::string> Field(std::string_view key) const {
    const std::string start = fmt::format("# {}: ", key);
    for (size_t i = 0; i < lines_.size(); ++i) {
      // A table's own comments may have a name and a type too, but nothing marks them as Octave's.
      if (lines_[i].starts_with(start) && IsMarked()) return lines_[i].substr(start.size());
    }
    return std::nullopt;
  }

 private:
  bool IsMarked() const {
    for (const std::string& line : lines_) {
      if (line.starts_with("# Created by Octave") ||
          (line.starts_with("# type: ") &&
           (line.ends_with("matrix") || line.ends_with("scalar")))) {
        return true;
      }
    }
    return false;
  }

  std::vector<std::string> lines_;
};

}  // namespace

absl::Status RefuseForeignBytes(std::string_view head) {
  // PETSc's class ids of a matrix and a vector, as big-endian integers of 32 or 64 bits.
  using std::string_view_literals::operator""sv;
  const std::string_view id = head.substr(head.starts_with("\0\0\0\0"sv) ? 4 : 0, 4);
  if (id == "\x00\x12\x7b\x50"sv || id == "\x00\x12\x7b\x4e"sv) {
    return Invalid(
        "PETSc's binary format is not read; load it with PETSc's PetscBinaryIO.py, and save it "
        "with scipy.sparse.save_npz or numpy.save");
  }
  if (head.starts_with("Octave-1-")) {
    return Invalid("Octave's binary format is not read; {}", kSaveInOctave);
  }
  if (head.starts_with("\x89HDF")) {
    return Invalid(
        "HDF5 is read only as MATLAB saves it; load it with h5py and save it with numpy.save, or "
        "{}",
        kSaveInOctave);
  }
  return absl::OkStatus();
}

absl::Status RefuseForeignText(std::string_view head) {
  if (IsHarwellBoeing(FirstLines(head, 4))) {
    return Invalid(
        "the Harwell-Boeing (Rutherford-Boeing) format is not read; take the matrix's Matrix "
        "Market or MATLAB file from its collection, or run scipy.io.mmwrite(\"a.mtx\", "
        "scipy.io.hb_read(FILE))");
  }
  if (const OctaveHeader octave(head); octave.found() && !OctaveValueCount(head)) {
    return RefuseOctave(fmt::format("this holds a {}{}", Quoted(*octave.Field("type")),
                                    octave.Field("ndims") ? " of many dimensions" : ""));
  }
  return absl::OkStatus();
}

absl::Status RefuseAmgxExtension(std::string_view line) {
  const std::vector<std::string> words = absl::StrSplit(absl::AsciiStrToLower(std::string(line)),
                                                        absl::ByAnyChar(" \t"), absl::SkipEmpty());
  if (words.empty() || (words[0] != "%%amgx" && words[0] != "%%nvamg")) return absl::OkStatus();
  for (size_t i = 1; i < words.size(); ++i) {
    if (words[i] == "sorted" || words[i] == "1") continue;  // Blocks of 1x1 are plain entries.
    return Invalid(
        "AmgX's extended Matrix Market is not read, and this %%AMGX line has {}; keep the matrix "
        "alone, as scalar entries that count from 1, delete this line, and save each vector in a "
        "file of its own",
        Quoted(words[i]));
  }
  return absl::OkStatus();
}

std::optional<int64_t> OctaveValueCount(std::string_view head) {
  const OctaveHeader octave(head);
  if (!octave.found()) return std::nullopt;
  const std::string type = *octave.Field("type");
  if (type == "scalar" || type == "float scalar") return 1;
  int32_t rows = 0;
  int32_t columns = 0;
  if ((type != "matrix" && type != "float matrix") ||
      !absl::SimpleAtoi(octave.Field("rows").value_or(""), &rows) ||
      !absl::SimpleAtoi(octave.Field("columns").value_or(""), &columns)) {
    return std::nullopt;
  }
  return int64_t{rows} * columns;
}

absl::Status RefuseOctave(std::string_view cause) {
  return Invalid("Octave's text is read only if it holds one dense matrix, but {}; {}", cause,
                 kSaveInOctave);
}

}  // namespace sparsed::formats
