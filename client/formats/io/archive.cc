#include "client/formats/io/archive.h"

#include <archive.h>
#include <archive_entry.h>

#include "kernels/core/parallel.h"
#include "kernels/core/status.h"
#include "kernels/core/text.h"

namespace sparsed::formats {
namespace {

constexpr int kBlockBytes = 1 << 18;

std::string Explanation(archive* handle) {
  const char* text = archive_error_string(handle);
  return text == nullptr ? "" : fmt::format(" ({})", Quoted(text));
}

}  // namespace

ArchiveReader::ArchiveReader(std::string_view kind) : kind_(kind), archive_(archive_read_new()) {}

ArchiveReader::~ArchiveReader() { archive_read_free(archive_); }

absl::StatusOr<std::unique_ptr<ArchiveReader>> ArchiveReader::OpenZip(InputFile& file) {
  SPARSED_RETURN_IF_ERROR(file.Rewind());
  std::unique_ptr<ArchiveReader> reader(new ArchiveReader("zip data"));
  reader->file_ = &file;
  // The seeking reader starts from the directory at the end, so it notices a file cut short.
  archive_read_support_format_zip_seekable(reader->archive_);
  if (archive_read_open_fd(reader->archive_, file.descriptor(), kBlockBytes) != ARCHIVE_OK) {
    return reader->Failure();
  }
  return reader;
}

absl::StatusOr<std::unique_ptr<ArchiveReader>> ArchiveReader::OpenTarOrZip(Source& input) {
  std::unique_ptr<ArchiveReader> reader(new ArchiveReader("archive"));
  archive_read_support_format_tar(reader->archive_);
  archive_read_support_format_zip_streamable(reader->archive_);
  SPARSED_RETURN_IF_ERROR(reader->Open(input));
  return reader;
}

absl::StatusOr<std::unique_ptr<ArchiveReader>> ArchiveReader::OpenCompressed(Source& input) {
  std::unique_ptr<ArchiveReader> reader(new ArchiveReader("compressed data"));
  archive_read_support_filter_all(reader->archive_);
  archive_read_support_format_raw(reader->archive_);
  archive_read_support_format_empty(reader->archive_);
  SPARSED_RETURN_IF_ERROR(reader->Open(input));
  SPARSED_RETURN_IF_ERROR(reader->NextMember().status());
  return reader;
}

absl::Status ArchiveReader::Open(Source& input) {
  input_ = &input;
  block_ = std::make_unique_for_overwrite<char[]>(kBlockBytes);
  const auto read = [](archive*, void* context, const void** block) -> la_ssize_t {
    auto& self = *static_cast<ArchiveReader*>(context);
    *block = self.block_.get();
    const absl::StatusOr<int64_t> got = self.input_->Read(self.block_.get(), kBlockBytes);
    self.input_status_.Update(got.status());
    self.taken_ += got.value_or(0);
    return self.input_status_.ok() ? *got : ARCHIVE_FATAL;
  };
  const int result = archive_read_open(archive_, this, nullptr, read, nullptr);
  return result == ARCHIVE_OK && input_status_.ok() ? absl::OkStatus() : Failure();
}

absl::StatusOr<std::optional<std::string>> ArchiveReader::NextMember() {
  for (archive_entry* entry = nullptr;;) {
    const int result = archive_read_next_header(archive_, &entry);
    // A name that the locale cannot spell is a warning, and the member is still readable.
    if (result < ARCHIVE_WARN || result == ARCHIVE_RETRY || !input_status_.ok()) return Failure();
    ended_ = result == ARCHIVE_EOF;
    if (ended_) return std::nullopt;
    if (archive_entry_filetype(entry) != AE_IFREG) continue;
    if (archive_entry_is_encrypted(entry) != 0) {
      return Invalid("the {} is encrypted; unpack it first", kind_);
    }
    const char* name = archive_entry_pathname(entry);
    return name == nullptr ? "?" : name;
  }
}

absl::StatusOr<int64_t> ArchiveReader::ReadSome(void* into, int64_t bytes) {
  const int64_t got = ended_ ? 0 : archive_read_data(archive_, into, bytes);
  if (got < 0 || !input_status_.ok()) return Failure();
  if (file_ != nullptr) file_->ReportProgress();
  return got;
}

absl::Status ArchiveReader::Failure() const {
  SPARSED_RETURN_IF_ERROR(input_status_);
  return Invalid("the {} is damaged or cut short{}{}", kind_,
                 input_ == nullptr ? "" : fmt::format(" within its first {} bytes", taken_),
                 Explanation(archive_));
}

ArchiveWriter::ArchiveWriter(Sink& output) : output_(output), archive_(archive_write_new()) {}

ArchiveWriter::~ArchiveWriter() { archive_write_free(archive_); }

absl::StatusOr<std::unique_ptr<ArchiveWriter>> ArchiveWriter::Open(Sink& output, Kind kind) {
  std::unique_ptr<ArchiveWriter> writer(new ArchiveWriter(output));
  archive* handle = writer->archive_;
  std::string options;
  if (kind == Kind::kZip) {
    archive_write_set_format_zip(handle);
    options = "compression=store";
  } else if (kind == Kind::kGzip) {
    archive_write_set_format_raw(handle);
    archive_write_add_filter_gzip(handle);
    options = "!timestamp";
  } else {
    archive_write_set_format_raw(handle);
    archive_write_add_filter_xz(handle);
    // Higher levels search far longer for matches, of which digits have few.
    options = fmt::format("compression-level=2,threads={}", CoreCount());
  }
  SPARSED_RETURN_IF_ERROR(
      writer->Check(archive_write_set_options(handle, options.c_str()) == ARCHIVE_OK));
  archive_write_set_bytes_per_block(handle, kBlockBytes);
  archive_write_set_bytes_in_last_block(handle, 1);

  // A failure is kept here and not told to libarchive, which leaks its buffers after one.
  const auto write = [](archive*, void* context, const void* data, size_t size) -> la_ssize_t {
    auto& self = *static_cast<ArchiveWriter*>(context);
    if (self.output_status_.ok()) {
      self.output_status_ = self.output_.Write({static_cast<const char*>(data), size});
    }
    return static_cast<la_ssize_t>(size);
  };
  SPARSED_RETURN_IF_ERROR(writer->Check(
      archive_write_open(handle, writer.get(), nullptr, write, nullptr) == ARCHIVE_OK));
  if (kind != Kind::kZip) SPARSED_RETURN_IF_ERROR(writer->StartMember("data", 0));
  return writer;
}

absl::Status ArchiveWriter::StartMember(const std::string& name, int64_t bytes) {
  const std::unique_ptr<archive_entry, decltype(&archive_entry_free)> entry(archive_entry_new(),
                                                                            archive_entry_free);
  archive_entry_set_pathname(entry.get(), name.c_str());
  archive_entry_set_mode(entry.get(), AE_IFREG | 0644);
  archive_entry_set_size(entry.get(), bytes);
  return Check(archive_write_header(archive_, entry.get()) == ARCHIVE_OK);
}

absl::Status ArchiveWriter::Write(std::string_view bytes) {
  while (!bytes.empty()) {
    const int64_t written =
        archive_write_data(archive_, bytes.data(), std::min<size_t>(bytes.size(), 16 << 20));
    SPARSED_RETURN_IF_ERROR(Check(written > 0));
    bytes.remove_prefix(written);
  }
  return absl::OkStatus();
}

absl::Status ArchiveWriter::Finish() { return Check(archive_write_close(archive_) == ARCHIVE_OK); }

absl::Status ArchiveWriter::Check(bool succeeded) const {
  if (succeeded || !output_status_.ok()) return output_status_;
  return absl::InternalError(fmt::format("cannot write{}", Explanation(archive_)));
}

}  // namespace sparsed::formats
