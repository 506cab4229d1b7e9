#include "server/persist/journal.h"

#include <fcntl.h>

#include <fstream>
#include <sstream>

#include "absl/cleanup/cleanup.h"
#include "absl/strings/str_split.h"
#include "kernels/core/status.h"
#include "kernels/core/text.h"
#include "server/persist/sha256.h"
#include "server/persist/stored_file.h"

namespace sparsed {
namespace {

constexpr char kUnfinished[] = "sparsed.journal.partial";

// A line for each step, and then the checksum of those lines.
std::string Format(const Journal::Change& change) {
  std::string text;
  for (const auto& [from, to] : change.renames) text += fmt::format("rename {} {}\n", from, to);
  for (const std::string& name : change.removals) text += fmt::format("remove {}\n", name);
  return text + Sha256().Add(text).Finish();
}

absl::StatusOr<Journal::Change> Parse(const std::string& text) {
  Journal::Change change;
  for (const auto line : absl::StrSplit(text, '\n')) {
    const std::vector<std::string> words = absl::StrSplit(line, ' ');
    if (words.size() == 3) change.renames.emplace_back(words[1], words[2]);
    if (words.size() == 2) change.removals.push_back(words[1]);
  }
  if (Format(change) == text && text.find('/') == std::string::npos) return change;
  return Invalid(
      "{} is damaged, so a change of several names cannot be finished; without that file, the "
      "server starts with some of them changed and some not",
      Journal::kFileName);
}

}  // namespace

absl::Status Journal::Begin(const Change& change) const {
  const std::filesystem::path unfinished = folder_ / kUnfinished;
  const Descriptor file(open(unfinished.c_str(), O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC, 0600));
  if (!file.valid()) return DiskError("make a file");
  const absl::Cleanup remove = [&] { unlink(unfinished.c_str()); };
  SPARSED_RETURN_IF_ERROR(WriteAt(file, 0, Format(change)));
  if (fsync(file.get()) != 0) return DiskError("write");
  // The staged files must be durable before the journal that names them.
  SPARSED_RETURN_IF_ERROR(SyncFolder());
  if (rename(unfinished.c_str(), (folder_ / kFileName).c_str()) == 0) return absl::OkStatus();
  return DiskError("rename a file");
}

absl::Status Journal::End() const {
  SPARSED_RETURN_IF_ERROR(SyncFolder());
  if (unlink((folder_ / kFileName).c_str()) != 0) return DiskError("remove a file");
  // If a crash brought the journal back, its replay would undo later changes.
  return SyncFolder();
}

absl::Status Journal::Redo() const {
  unlink((folder_ / kUnfinished).c_str());
  std::ifstream file(folder_ / kFileName);
  if (!file) return errno == ENOENT ? absl::OkStatus() : DiskError("open the journal");
  std::ostringstream text;
  text << file.rdbuf();
  file.close();
  SPARSED_ASSIGN_OR_RETURN(const Change change, Parse(text.str()));
  // A file that is missing shows a step that was done.
  for (const auto& [from, to] : change.renames) {
    if (rename((folder_ / from).c_str(), (folder_ / to).c_str()) != 0 && errno != ENOENT) {
      return DiskError("rename a file");
    }
  }
  for (const std::string& name : change.removals) {
    if (unlink((folder_ / name).c_str()) != 0 && errno != ENOENT) return DiskError("remove a file");
  }
  return End();
}

absl::Status Journal::SyncFolder() const {
  return fsync(descriptor_.get()) == 0 ? absl::OkStatus() : DiskError("sync");
}

}  // namespace sparsed
