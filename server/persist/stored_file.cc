#include "server/persist/stored_file.h"

#include <fcntl.h>
#include <sys/stat.h>

#include <cerrno>
#include <cstring>

#include "kernels/ops/assemble.h"
#include "kernels/ops/bsr.h"
#include "proto/cpp/errors.h"
#include "server/persist/sha256.h"
#include "server/persist/stored_header.h"
#include "server/values/sharded_upload.h"

namespace sparsed {
namespace {

constexpr int64_t kPieceBytes = 4 << 20;
constexpr uint64_t kMaxHeaderBytes = 1 << 20;

// What the checks of an upload would call invalid is damage here.
absl::Status AsDamage(const absl::Status& status) {
  if (!absl::IsInvalidArgument(status)) return status;
  return ErrorWithReason(v1::ERROR_REASON_OBJECT_DAMAGED, std::string(status.message()));
}

// Reads a file from its start, and works out its checksum on the way.
class Reader {
 public:
  explicit Reader(const Descriptor& file) : file_(file) {}

  absl::StatusOr<StoredHeader> Header() {
    struct stat facts{};
    if (fstat(file_.get(), &facts) != 0) return DiskError("read");
    SPARSED_ASSIGN_OR_RETURN(const std::string text, HeaderText());
    absl::StatusOr<StoredHeader> header = ParseHeader(text);
    if (absl::IsUnimplemented(header.status())) {
      // One flipped bit can make a later version too.
      while (position_ < facts.st_size) {
        SPARSED_RETURN_IF_ERROR(Next(facts.st_size - position_).status());
      }
      SPARSED_RETURN_IF_ERROR(Verify());
      return ErrorWithReason(v1::ERROR_REASON_NOT_OFFERED, std::string(header.status().message()));
    }
    if (header.ok() && position_ + header->layout.bytes() != facts.st_size) {
      return Invalid("it has {} bytes in place of {}", facts.st_size,
                     position_ + header->layout.bytes());
    }
    return header;
  }

  // A piece of the next `bytes`, valid until the next call.
  absl::StatusOr<std::string_view> Next(int64_t bytes) {
    SPARSED_RETURN_IF_ERROR(Fill(std::min(bytes, kPieceBytes)));
    hash_.Add(piece_);
    return std::string_view(piece_);
  }

  absl::Status Verify() {
    return hash_.Finish() == checksum_ ? absl::OkStatus() : Invalid("its checksum is wrong");
  }

 private:
  absl::Status Fill(size_t bytes) {
    piece_.resize(bytes);
    for (size_t filled = 0; filled < bytes;) {
      const ssize_t got = pread(file_.get(), piece_.data() + filled, bytes - filled, position_);
      if (got <= 0) return got == 0 ? Invalid("it is cut short") : DiskError("read");
      filled += got;
      position_ += got;
    }
    return absl::OkStatus();
  }

  absl::StatusOr<std::string> HeaderText() {
    uint64_t length = 0;
    SPARSED_ASSIGN_OR_RETURN(const std::string_view field, Next(sizeof(length)));
    std::memcpy(&length, field.data(), sizeof(length));
    constexpr size_t kStart = kChecksumOffset - sizeof(length);
    if (length < kStart + Sha256::kDigits || length > kMaxHeaderBytes) {
      return Invalid("its header would take {} bytes", length);
    }
    SPARSED_RETURN_IF_ERROR(Fill(length));
    checksum_ = piece_.substr(kStart, Sha256::kDigits);
    hash_.Add(piece_.replace(kStart, Sha256::kDigits, Sha256::kDigits, '0'));
    return piece_;
  }

  const Descriptor& file_;
  int64_t position_ = 0;
  std::string piece_;
  Sha256 hash_;
  std::string checksum_;
};

// Checks the elements of an upload map, a piece at a time.
class MapCheck {
 public:
  MapCheck(const ValueLayout& layout, ValueArray which)
      : dtype_(layout.arrays[which].dtype),
        raw_entries_(layout.arrays[kMapOrder].length),
        rises_(which == kMapStarts) {}

  absl::Status Add(std::string_view piece) {
    return VisitIndex(dtype_, [&](auto element) {
      for (size_t at = 0; at < piece.size(); at += sizeof(element)) {
        std::memcpy(&element, piece.data() + at, sizeof(element));
        const bool fits = rises_ ? element > last_ && element <= raw_entries_
                                 : element >= 0 && element < raw_entries_;
        if (!fits) return Invalid("its upload map points outside the upload");
        last_ = element;
      }
      return absl::OkStatus();
    });
  }

 private:
  const DType dtype_;
  const int64_t raw_entries_;
  const bool rises_;
  int64_t last_ = -1;
};

// Anyone can compute a checksum, and one bad index would cost every client its data.
absl::Status CheckPattern(const ValueType& type, PerValueArray<DeviceArray>& arrays,
                          Stream& stream) {
  if (type.kind == Kind::kDense) return absl::OkStatus();
  const int64_t rows = type.shape[0];
  const int64_t columns = type.shape[1];
  if (type.kind == Kind::kSparse) {
    SPARSED_ASSIGN_OR_RETURN(
        const Assembly assembly,
        Assemble({SparseFormat::kCsr, rows, columns, arrays[kOffsets], {}, arrays[kIndices]},
                 stream));
    return assembly.map.identity() ? absl::OkStatus() : Invalid("its entries are out of order");
  }
  SPARSED_ASSIGN_OR_RETURN(
      const BsrAssembly assembly,
      AssembleBsr({rows, columns, type.block_size, arrays[kOffsets], arrays[kIndices]}, stream));
  if (!assembly.map.identity()) return Invalid("its blocks are out of order");
  SPARSED_ASSIGN_OR_RETURN(arrays[kValues],
                           MapBlockValues(assembly.pattern, {}, arrays[kValues], stream));
  return absl::OkStatus();
}

// Passes on the file's arrays a piece at a time, and then checks its checksum.
absl::Status ReadArrays(Reader& reader, const ValueLayout& layout,
                        absl::FunctionRef<absl::Status(ValueArray, int64_t, HostBytes)> take) {
  for (const ValueArray which : StoredArrays(layout)) {
    const int64_t bytes = layout.arrays[which].bytes();
    MapCheck map(layout, which);
    for (int64_t done = 0; done < bytes; done += kPieceBytes) {
      SPARSED_ASSIGN_OR_RETURN(const std::string_view piece, reader.Next(bytes - done));
      if (which >= kMapOrder) SPARSED_RETURN_IF_ERROR(map.Add(piece));
      SPARSED_RETURN_IF_ERROR(take(which, done, std::as_bytes(std::span(piece))));
    }
  }
  return reader.Verify();
}

absl::StatusOr<Value> ReadWhole(Reader& reader, const ValueLayout& layout, Stream& stream) {
  PerValueArray<DeviceArray> arrays;
  for (const ValueArray which : StoredArrays(layout)) {
    const ArrayType& array = layout.arrays[which];
    SPARSED_ASSIGN_OR_RETURN(arrays[which], stream.Allocate(array.dtype, array.length));
  }
  SPARSED_RETURN_IF_ERROR(
      ReadArrays(reader, layout, [&](ValueArray which, int64_t offset, HostBytes piece) {
        return stream.CopyPiecesToDevice(arrays[which].data() + offset, {&piece, 1});
      }));
  SPARSED_RETURN_IF_ERROR(CheckPattern(layout.type, arrays, stream));
  return Rebuild(layout, arrays);
}

absl::StatusOr<Value> ReadShards(Reader& reader, const ValueLayout& layout, Group& group) {
  SPARSED_ASSIGN_OR_RETURN(ShardedUpload upload,
                           ShardedUpload::Begin(group, SparseListing::Of(layout)));
  SPARSED_RETURN_IF_ERROR(
      ReadArrays(reader, layout, [&](ValueArray which, int64_t offset, HostBytes piece) {
        return upload.Write(which, offset, {&piece, 1});
      }));
  return std::move(upload).Finish(&layout);
}

absl::StatusOr<Value> ReadValue(const Descriptor& file, const std::string& id, Stream& stream,
                                Group* group) {
  Reader reader(file);
  SPARSED_ASSIGN_OR_RETURN(const StoredHeader header, reader.Header());
  if (header.id != id) return Invalid("another file has taken its place");
  return group == nullptr ? ReadWhole(reader, header.layout, stream)
                          : ReadShards(reader, header.layout, *group);
}

}  // namespace

absl::Status DiskError(std::string_view doing) {
  const int number = errno;
  const bool full = number == ENOSPC || number == EDQUOT || number == EFBIG;
  return Error(full ? v1::ERROR_REASON_DISK_FULL : v1::ERROR_REASON_INTERNAL,
               "cannot {} in the data directory: {}", doing,
               std::generic_category().message(number));
}

absl::Status WriteAt(const Descriptor& file, int64_t offset, std::string_view bytes) {
  while (!bytes.empty()) {
    const ssize_t written = pwrite(file.get(), bytes.data(), bytes.size(), offset);
    if (written < 0) return DiskError("write");
    offset += written;
    bytes.remove_prefix(written);
  }
  return absl::OkStatus();
}

bool BeginsAsStored(const Descriptor& file) {
  std::array<char, kChecksumOffset> start{};
  const ssize_t bytes = pread(file.get(), start.data(), start.size(), 0);
  // The file is empty at first, and then zeros until the header's length and the header come.
  if (bytes != std::ssize(start)) return bytes == 0;
  const std::string_view opening(start.begin() + sizeof(uint64_t), start.end());
  return opening == kHeaderOpening || opening.find_first_not_of('\0') == std::string_view::npos;
}

absl::Status WriteStored(const Descriptor& file, const StoredHeader& header, const Value& value,
                         Stream& stream) {
  Sha256 hash;
  int64_t position = 0;
  const auto append = [&](std::string_view bytes) {
    hash.Add(bytes);
    return WriteAt(file, std::exchange(position, position + std::ssize(bytes)), bytes);
  };
  const std::string text = FormatHeader(header);
  const uint64_t length = text.size();
  // So that a full disk refuses at once.
  errno = posix_fallocate(file.get(), 0, 8 + std::ssize(text) + header.layout.bytes());
  if (errno != 0) return DiskError("write");
  SPARSED_RETURN_IF_ERROR(append({reinterpret_cast<const char*>(&length), sizeof(length)}));
  SPARSED_RETURN_IF_ERROR(append(text));

  std::string piece;
  for (const ValueArray which : StoredArrays(header.layout)) {
    const int64_t bytes = header.layout.arrays[which].bytes();
    for (int64_t done = 0; done < bytes; done += kPieceBytes) {
      piece.resize(std::min(kPieceBytes, bytes - done));
      SPARSED_RETURN_IF_ERROR(
          CopyToHost(value, which, done, std::as_writable_bytes(std::span(piece)), stream));
      SPARSED_RETURN_IF_ERROR(append(piece));
    }
  }
  SPARSED_RETURN_IF_ERROR(WriteAt(file, kChecksumOffset, hash.Finish()));
  return fsync(file.get()) == 0 ? absl::OkStatus() : DiskError("write");
}

absl::StatusOr<StoredHeader> ReadStoredHeader(const Descriptor& file) {
  absl::StatusOr<StoredHeader> header = Reader(file).Header();
  return header.ok() ? header : AsDamage(header.status());
}

absl::StatusOr<Value> ReadStoredValue(const Descriptor& file, const std::string& id, Stream& stream,
                                      Group* group) {
  absl::StatusOr<Value> value = ReadValue(file, id, stream, group);
  SPARSED_RETURN_IF_ERROR(stream.Synchronize());
  return value.ok() ? value : AsDamage(value.status());
}

}  // namespace sparsed
