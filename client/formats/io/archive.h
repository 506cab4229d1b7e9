// Zip archives and compressed streams, through libarchive.
#pragma once

#include <memory>
#include <optional>
#include <string>

#include "client/formats/io/input_file.h"
#include "client/formats/io/stream.h"

struct archive;

namespace sparsed::formats {

// As a Source, gives the bytes of the current member. The file must outlive the reader.
class ArchiveReader final : public Source {
 public:
  // Starts before the first member, wherever the file had been read to.
  static absl::StatusOr<std::unique_ptr<ArchiveReader>> OpenZip(InputFile& file);
  // Starts in the one member that a compressed stream has.
  static absl::StatusOr<std::unique_ptr<ArchiveReader>> OpenXz(InputFile& file);
  ~ArchiveReader() override;

  // Moves to the next member and returns its name, or nothing after the last.
  absl::StatusOr<std::optional<std::string>> NextMember();

 private:
  ArchiveReader(InputFile& file, std::string_view kind);
  absl::Status Open();
  absl::StatusOr<int64_t> ReadSome(void* into, int64_t bytes) override;
  absl::Status Failure() const;

  InputFile& file_;
  std::string_view kind_;
  archive* archive_;
};

// As a Sink, takes the bytes of the current member. `output` must outlive the writer.
class ArchiveWriter final : public Sink {
 public:
  // Zip members are stored, not deflated. Gzip and xz streams start in their one member.
  enum class Kind { kZip, kGzip, kXz };

  static absl::StatusOr<std::unique_ptr<ArchiveWriter>> Open(Sink& output, Kind kind);
  ~ArchiveWriter() override;

  // Exactly `bytes` must follow in a zip archive.
  absl::Status StartMember(const std::string& name, int64_t bytes);
  absl::Status Write(std::string_view bytes) override;
  absl::Status Finish();

 private:
  explicit ArchiveWriter(Sink& output);
  absl::Status Check(bool succeeded) const;

  Sink& output_;
  absl::Status output_status_;
  archive* archive_;
};

}  // namespace sparsed::formats
