// Archives and compressed streams, through libarchive.
#pragma once

#include <memory>
#include <optional>
#include <string>

#include "client/formats/io/input_file.h"
#include "client/formats/io/stream.h"

struct archive;

namespace sparsed::formats {

// As a Source, gives the bytes of the current member. What it reads must outlive it.
class ArchiveReader final : public Source {
 public:
  // These start before the first member. OpenZip goes by the directory at the end of the file,
  // wherever that had been read to, and OpenTarOrZip takes the members as they come.
  static absl::StatusOr<std::unique_ptr<ArchiveReader>> OpenZip(InputFile& file);
  static absl::StatusOr<std::unique_ptr<ArchiveReader>> OpenTarOrZip(Source& input);
  // Starts in the one member that a stream has, under any compression or none.
  static absl::StatusOr<std::unique_ptr<ArchiveReader>> OpenCompressed(Source& input);
  ~ArchiveReader() override;

  // Moves to the next member that is a file and returns its name, or nothing after the last.
  absl::StatusOr<std::optional<std::string>> NextMember();

 private:
  explicit ArchiveReader(std::string_view kind);
  absl::Status Open(Source& input);
  absl::StatusOr<int64_t> ReadSome(void* into, int64_t bytes) override;
  absl::Status Failure() const;

  std::string_view kind_;
  archive* archive_;
  bool ended_ = false;
  InputFile* file_ = nullptr;  // Either libarchive reads this itself, or it is handed `input_`.
  Source* input_ = nullptr;
  absl::Status input_status_;
  std::unique_ptr<char[]> block_;
  int64_t taken_ = 0;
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
