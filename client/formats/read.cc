// Finds the contents of a file under its compression and in its archive, and their reader.
#include <string_view>
#include <utility>
#include <vector>

#include "absl/strings/ascii.h"
#include "client/formats/binary/elements.h"
#include "client/formats/binary/mat.h"
#include "client/formats/binary/npy.h"
#include "client/formats/binary/npz.h"
#include "client/formats/binary/safetensors.h"
#include "client/formats/file.h"
#include "client/formats/file_type.h"
#include "client/formats/foreign.h"
#include "client/formats/io/unpack.h"
#include "client/formats/text/text.h"
#include "kernels/core/status.h"
#include "kernels/core/text.h"

namespace sparsed::formats {
namespace {

namespace fs = std::filesystem;

constexpr int64_t kHeadBytes = 512;

// For what can be read in one pass, from a decompressor or an archive.
absl::StatusOr<HostObject> ReadStream(Source& source, Format format, const ReadOptions& options) {
  if (format == Format::kNpy) return ReadNpy(source);
  if (format == Format::kSafetensors) return ReadSafetensors(source);
  SPARSED_ASSIGN_OR_RETURN(const std::string_view head, source.Peek(kHeadBytes));
  SPARSED_RETURN_IF_ERROR(RefuseForeignBytes(head));
  if (format == Format::kNpz || format == Format::kArchive ||
      (format == Format::kMat && StartsMat(head))) {
    return Invalid("this format is not read from a compressed file or an archive; unpack it first");
  }
  return ReadText(source, format, options);
}

// Opens a file that is no .npy, .npz, .safetensors or MATLAB file as it stands.
class Unpacker {
 public:
  Unpacker(InputFile& file, Format format, const ReadOptions& options)
      : file_(file), format_(format), options_(options) {}

  absl::StatusOr<HostObject> Read(const std::optional<std::string>& member) {
    SPARSED_ASSIGN_OR_RETURN(auto source, Decompressed::Open(file_, file_));
    SPARSED_ASSIGN_OR_RETURN(const std::string_view head, source->Peek(kHeadBytes));
    if (!IsArchive(head)) {
      const Format format = format_ == Format::kArchive ? Format::kTxt : format_;
      if (!member) return ReadStream(*source, format, options_);
      SPARSED_RETURN_IF_ERROR(RefuseForeignBytes(head));
      SPARSED_RETURN_IF_ERROR(ReadStream(*source, format, options_).status());
      return Invalid("this file has no members to choose from; drop :{}", Escaped(*member));
    }
    SPARSED_ASSIGN_OR_RETURN(std::optional<HostObject> object, ReadMember(*source, member));
    if (object) return *std::move(object);
    if (names_.empty()) return Invalid("the archive holds no files");
    if (member) {
      return Invalid("the archive has no file {}; it holds {}", Quoted(*member), ListNames(names_));
    }
    // That a member is the only one is known at the end, so it takes a second pass.
    SPARSED_ASSIGN_OR_RETURN(const std::string only, OnlyDataFile());
    SPARSED_RETURN_IF_ERROR(file_.Rewind());
    SPARSED_ASSIGN_OR_RETURN(source, Decompressed::Open(file_, file_));
    SPARSED_ASSIGN_OR_RETURN(object, ReadMember(*source, only));
    if (!object) return Invalid("the archive changed while it was read");
    return *std::move(object);
  }

 private:
  bool IsArchive(std::string_view head) const {
    if (head.find(std::string_view("\0ustar", 6)) == 256) return true;
    // The oldest tar has no mark, but unlike text it has zero bytes.
    if (format_ == Format::kArchive && head.find('\0') != std::string_view::npos) return true;
    // Spreadsheets are zip archives too.
    return head.starts_with("PK\3\4") && format_ != Format::kUnknown && format_ != Format::kNpz;
  }

  // Without a name, the matrix of a SuiteSparse bundle is wanted: NAME/NAME.mtx, or NAME/NAME.rb.
  static bool IsWanted(const fs::path& member, const std::optional<std::string>& name) {
    if (name) return member == fs::path(*name).lexically_normal() || member.filename() == *name;
    return (member.extension() == ".mtx" || member.extension() == ".rb") &&
           member.stem() == member.parent_path().filename();
  }

  // Reads the archive to its end, which verifies the checksums, and lists its files in `names_`.
  absl::StatusOr<std::optional<HostObject>> ReadMember(Source& source,
                                                       const std::optional<std::string>& name) {
    SPARSED_ASSIGN_OR_RETURN(const auto archive, ArchiveReader::OpenTarOrZip(source));
    InflationLimit bytes(*archive, file_);
    std::vector<std::string> wanted;
    std::optional<HostObject> object;
    while (true) {
      SPARSED_ASSIGN_OR_RETURN(const std::optional<std::string> next, archive->NextMember());
      if (!next) break;
      const fs::path member = fs::path(*next).lexically_normal();
      // macOS keeps a file's attributes beside it, under such a name.
      if (!member.filename().string().starts_with("._")) {
        if (names_.size() == kMaxMembers) {
          return Invalid("the archive holds more than {} files; unpack it first", kMaxMembers);
        }
        names_.push_back(member.string().substr(0, kMaxNameBytes));
        if (IsWanted(member, name)) wanted.push_back(names_.back());
      }
      const auto read = [&]() -> absl::Status {
        if (wanted.size() == 1 && !object) {
          SPARSED_ASSIGN_OR_RETURN(const auto contents, Decompressed::Open(bytes, file_));
          SPARSED_ASSIGN_OR_RETURN(object, ReadStream(*contents, TypeOf(member).format, options_));
        }
        return bytes.Discard().status();
      };
      SPARSED_RETURN_IF_ERROR(WithContext(read(), "member " + Quoted(member.string())));
    }
    SPARSED_RETURN_IF_ERROR(source.Discard().status());
    if (wanted.size() > 1) return Several(wanted);
    return object;
  }

  absl::StatusOr<std::string> OnlyDataFile() const {
    std::vector<std::string> known;
    std::vector<std::string> others;
    for (const std::string& name : names_) {
      const FileType type = TypeOf(name);
      const std::string stem = absl::AsciiStrToLower(type.stem);
      if (stem.starts_with("readme") || stem.starts_with("licen")) continue;
      (type.format == Format::kUnknown ? others : known).push_back(name);
    }
    const std::vector<std::string>& data = known.empty() ? others : known;
    if (data.size() == 1) return data.front();
    return Several(data.empty() ? names_ : data);
  }

  static absl::Status Several(const std::vector<std::string>& names) {
    return Invalid("the archive holds {}; name one as FILE:NAME", ListNames(names));
  }

  static constexpr size_t kMaxMembers = 100'000;
  static constexpr size_t kMaxNameBytes = 1024;

  InputFile& file_;
  Format format_;
  const ReadOptions& options_;
  std::vector<std::string> names_;
};

absl::StatusOr<HostObject> Decode(InputFile& file, const Location& location,
                                  const ReadOptions& options) {
  const FileType type = TypeOf(location.file);
  if (type.compression.empty()) {
    if (type.format == Format::kNpy) return ReadNpy(file);
    if (type.format == Format::kNpz) return ReadNpz(file, location.member);
    if (type.format == Format::kSafetensors) {
      return location.member ? ReadTensor(file, *location.member) : ReadSafetensors(file);
    }
    SPARSED_ASSIGN_OR_RETURN(const std::string_view head, file.Peek(kHeadBytes));
    SPARSED_RETURN_IF_ERROR(RefuseForeignBytes(head));
    if (type.format == Format::kMat && StartsMat(head)) {
      return ReadMat(file, location.file, location.member);
    }
  }
  return Unpacker(file, type.format, options).Read(location.member);
}

absl::StatusOr<HostObject> Read(const fs::path& path, const ReadOptions& options) {
  if (const int base = options.text.base.value_or(0); base != 0 && base != 1) {
    return Invalid("the base is 0 or 1, not {}", base);
  }
  const Location location = Locate(path);
  SPARSED_ASSIGN_OR_RETURN(const auto file, InputFile::Open(location.file, options.progress));
  SPARSED_ASSIGN_OR_RETURN(HostObject object, Decode(*file, location, options));
  file->ReportEnd();
  if (options.dtype) SPARSED_RETURN_IF_ERROR(CastValues(object, *options.dtype));
  return object;
}

}  // namespace

absl::StatusOr<HostObject> ReadFile(const fs::path& path, const ReadOptions& options) {
  absl::StatusOr<HostObject> object = Read(path, options);
  if (!object.ok()) return WithContext(object.status(), Escaped(path.string()));
  return object;
}

}  // namespace sparsed::formats
