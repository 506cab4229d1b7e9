#include "server/store/data_dir.h"

#include <fcntl.h>
#include <spdlog/spdlog.h>
#include <sys/file.h>
#include <sys/stat.h>

#include <set>

#include "proto/cpp/errors.h"
#include "server/store/random_token.h"
#include "server/store/sha256.h"
#include "server/store/watch.h"

namespace sparsed {
namespace {

namespace fs = std::filesystem;

constexpr char kStored[] = ".safetensors";
constexpr char kStaged[] = ".partial";

Descriptor OpenFile(const fs::path& path, int flags = O_RDONLY) {
  return Descriptor(open(path.c_str(), flags | O_CLOEXEC, 0600));
}

// A change to a folder's names can be lost until this returns.
absl::Status SyncFolder(const fs::path& path) {
  const Descriptor folder = OpenFile(path);
  return folder.valid() && fsync(folder.get()) == 0 ? absl::OkStatus() : DiskError("sync");
}

absl::Status MakeFolder(const fs::path& path) {
  if (std::error_code error; fs::is_directory(path, error)) return absl::OkStatus();
  SPARSED_RETURN_IF_ERROR(MakeFolder(path.parent_path()));
  if (mkdir(path.c_str(), 0700) != 0 && errno != EEXIST) return DiskError("make a folder");
  return SyncFolder(path.parent_path());
}

absl::StatusOr<std::vector<fs::path>> List(const fs::path& folder) {
  try {
    return std::vector<fs::path>(fs::directory_iterator(folder), {});
  } catch (const fs::filesystem_error& error) {
    errno = error.code().value();
    return DiskError("list the files");
  }
}

bool IsDamage(const absl::Status& status) {
  return ReasonOf(status) == v1::ERROR_REASON_OBJECT_DAMAGED;
}

}  // namespace

void ExitToRecover(const absl::Status& cause) {
  spdlog::critical("exiting, since the disk has failed in the middle of a change: {}",
                   std::string(cause.message()));
  spdlog::default_logger()->flush();
  std::_Exit(1);
}

ObjectFile::~ObjectFile() {
  if (!staged_.empty()) unlink(staged_.c_str());
}

fs::path ObjectFile::path() const { return folder_.PathOf(header_); }

absl::Status ObjectFile::HoldOpen() {
  if (!in_place_ || held_.valid()) return absl::OkStatus();
  held_ = OpenFile(path());
  return held_.valid() || errno == ENOENT ? absl::OkStatus() : DiskError("open a file");
}

absl::Status ObjectFile::Commit(ObjectFile* displaced) {
  const Watch disk(/*on=*/false);
  std::unique_lock<std::mutex> lock;
  if (displaced != nullptr) {
    lock = std::unique_lock(displaced->mutex_);
    SPARSED_RETURN_IF_ERROR(displaced->HoldOpen());
  }
  if (rename(staged_.c_str(), path().c_str()) != 0) return DiskError("rename a file");
  staged_.clear();
  if (displaced != nullptr) displaced->in_place_ = false;
  folder_.SyncOrExit();
  return absl::OkStatus();
}

absl::Status ObjectFile::Remove() {
  const Watch disk(/*on=*/false);
  const std::lock_guard lock(mutex_);
  SPARSED_RETURN_IF_ERROR(HoldOpen());
  if (unlink(path().c_str()) != 0 && errno != ENOENT) return DiskError("remove a file");
  in_place_ = false;
  folder_.SyncOrExit();
  return absl::OkStatus();
}

absl::StatusOr<Value> ObjectFile::Read(Stream& stream) {
  const Watch disk(/*on=*/false);
  std::unique_lock lock(mutex_);
  errno = ENOENT;
  const Descriptor file = held_.valid() ? Descriptor(fcntl(held_.get(), F_DUPFD_CLOEXEC, 0))
                          : in_place_   ? OpenFile(path())
                                        : Descriptor();
  if (!file.valid() && errno != ENOENT) return DiskError("open a file");
  lock.unlock();
  absl::StatusOr<Value> value = file.valid()
                                    ? ReadStoredValue(file, header_.id, stream)
                                    : Error(v1::ERROR_REASON_OBJECT_DAMAGED, "it is missing");
  if (!IsDamage(value.status())) return value;
  absl::Status fault =
      WithContext(value.status(), fmt::format("the file of {} is damaged", Quoted(header_.name)));
  lock.lock();
  if (std::exchange(in_place_, false)) {
    folder_.SetAside(path(), WithContext(fault, "in the namespace " + Quoted(header_.space)));
  }
  return fault;
}

absl::StatusOr<std::unique_ptr<DataDir>> DataDir::Open(const fs::path& given) {
  const fs::path root = fs::absolute(given);
  std::unique_ptr<DataDir> folder(new DataDir(root));
  SPARSED_RETURN_IF_ERROR(MakeFolder(folder->objects_));
  SPARSED_RETURN_IF_ERROR(MakeFolder(folder->damaged_));
  // The lock ends with the process, however that ends.
  folder->lock_ = OpenFile(root / "lock", O_RDWR | O_CREAT);
  if (!folder->lock_.valid()) return DiskError("make the lock file");
  if (flock(folder->lock_.get(), LOCK_EX | LOCK_NB) != 0) {
    return errno == EWOULDBLOCK ? absl::FailedPreconditionError("another sparsed is using it")
                                : DiskError("take the lock");
  }
  SPARSED_ASSIGN_OR_RETURN(const std::vector<fs::path> damaged, List(folder->damaged_));
  folder->damaged_files_ = std::ssize(damaged);
  return folder;
}

absl::StatusOr<std::vector<std::shared_ptr<ObjectFile>>> DataDir::Recover() {
  SPARSED_ASSIGN_OR_RETURN(const std::vector<fs::path> paths, List(objects_));
  std::vector<std::shared_ptr<ObjectFile>> files;
  std::set<std::string> replaced;
  for (const fs::path& path : paths) {
    if (path.extension() == kStaged) unlink(path.c_str());
    if (path.extension() != kStored) continue;
    const absl::StatusOr<std::shared_ptr<ObjectFile>> file = Inspect(path);
    if (!file.ok()) return WithContext(file.status(), Escaped(path.filename().string()));
    if (*file == nullptr) continue;
    replaced.insert((*file)->header().replaces);
    files.push_back(*file);
  }
  for (std::shared_ptr<ObjectFile>& file : files) {
    if (!replaced.contains(file->header().id)) continue;
    SPARSED_RETURN_IF_ERROR(file->Remove());
    file.reset();
  }
  std::erase(files, nullptr);
  std::ranges::sort(files, {}, [](const auto& file) { return file->header().written; });
  return files;
}

absl::StatusOr<std::shared_ptr<ObjectFile>> DataDir::Inspect(const fs::path& path) {
  if (std::error_code error; !fs::is_regular_file(path, error)) {
    SetAside(path, Invalid("what should be a stored file is not a file"));
    return nullptr;
  }
  const Descriptor file = OpenFile(path);
  if (!file.valid()) return DiskError("open a file");
  absl::StatusOr<StoredHeader> header = ReadStoredHeader(file);
  if (header.ok() && PathOf(*header) != path) {
    header = Error(v1::ERROR_REASON_OBJECT_DAMAGED, "its name does not belong to what it holds");
  }
  if (header.ok()) return std::make_shared<ObjectFile>(*this, *std::move(header));
  if (!IsDamage(header.status())) return header.status();
  SetAside(path, WithContext(header.status(), "a stored file is damaged"));
  return nullptr;
}

absl::StatusOr<std::shared_ptr<ObjectFile>> DataDir::Stage(StoredHeader header, const Value& value,
                                                           Stream& stream) {
  const Watch disk(/*on=*/false);
  const std::chrono::nanoseconds now = std::chrono::system_clock::now().time_since_epoch();
  header.id = RandomToken(2);
  header.written = now.count();
  header.blueprint = BlueprintOf(value);
  auto staged = std::make_shared<ObjectFile>(*this, std::move(header));
  staged->staged_ = objects_ / (staged->header().id + kStaged);
  const Descriptor file = OpenFile(staged->staged_, O_RDWR | O_CREAT | O_EXCL);
  if (!file.valid()) return DiskError("make a file");
  SPARSED_RETURN_IF_ERROR(WriteStored(file, staged->header(), value, stream));
  // Never acknowledge a file that the next start would set aside.
  SPARSED_RETURN_IF_ERROR(ReadStoredHeader(file).status());
  return staged;
}

void DataDir::SyncOrExit() const {
  if (const absl::Status synced = SyncFolder(objects_); !synced.ok()) ExitToRecover(synced);
}

fs::path DataDir::PathOf(const StoredHeader& header) const {
  return objects_ / (Sha256().Add(header.space).Add("/").Add(header.name).Finish() + kStored);
}

void DataDir::SetAside(const fs::path& path, const absl::Status& fault) {
  const fs::path aside = damaged_ / (path.stem().string() + "-" + RandomToken(1) + kStored);
  const bool moved = rename(path.c_str(), aside.c_str()) == 0;
  damaged_files_ += moved;
  spdlog::error("{}; {} {}", std::string(fault.message()), moved ? "it is now" : "it was",
                Escaped((moved ? aside : path).string()));
}

}  // namespace sparsed
