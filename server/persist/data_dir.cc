#include "server/persist/data_dir.h"

#include <fcntl.h>
#include <spdlog/spdlog.h>
#include <sys/file.h>
#include <sys/stat.h>

#include <algorithm>
#include <set>

#include "proto/cpp/errors.h"
#include "server/observe/watchdog_scope.h"
#include "server/persist/random_token.h"
#include "server/persist/sha256.h"
#include "server/values/sharded_upload.h"

namespace sparsed {
namespace {

namespace fs = std::filesystem;

constexpr char kStored[] = ".safetensors";
constexpr char kTemporary[] = ".partial";

Descriptor OpenFile(const fs::path& path, int flags = O_RDONLY) {
  return Descriptor(open(path.c_str(), flags | O_CLOEXEC, 0600));
}

absl::Status MakeFolder(const fs::path& path) {
  if (std::error_code error; fs::is_directory(path, error)) return absl::OkStatus();
  SPARSED_RETURN_IF_ERROR(MakeFolder(path.parent_path()));
  if (mkdir(path.c_str(), 0700) != 0 && errno != EEXIST) return DiskError("make a folder");
  const Descriptor parent = OpenFile(path.parent_path());
  return parent.valid() && fsync(parent.get()) == 0 ? absl::OkStatus() : DiskError("sync");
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

// Whether a server made this file: by its name, as NewTemporaryPath gives it, and its first bytes.
bool IsOurTemporary(const fs::path& path) {
  const std::string stem = path.stem();
  if (std::error_code error; path.extension() != kTemporary || stem.size() != 32 ||
                             stem.find_first_not_of("0123456789abcdef") != std::string::npos ||
                             !fs::is_regular_file(path, error)) {
    return false;
  }
  return BeginsAsStored(OpenFile(path));
}

// For a change that can be neither finished nor undone. The next start goes by what is on disk.
void ExitUnlessOk(const absl::Status& status) {
  if (status.ok()) return;
  spdlog::critical("exiting, since the disk has failed in the middle of a change: {}",
                   std::string(status.message()));
  spdlog::default_logger()->flush();
  std::_Exit(1);
}

}  // namespace

ObjectFile::~ObjectFile() {
  if (!temporary_.empty()) unlink(temporary_.c_str());
}

fs::path ObjectFile::path() const { return folder_.PathOf(header_); }

bool ObjectFile::Link() {
  const std::lock_guard lock(mutex_);
  if (!temporary_.empty()) return true;
  const fs::path second = folder_.NewTemporaryPath();
  if (link(path().c_str(), second.c_str()) != 0) return false;
  temporary_ = second;
  return true;
}

absl::Status ObjectFile::Uninstall() {
  const std::lock_guard lock(mutex_);
  const bool linked = !temporary_.empty();
  const fs::path to = linked ? temporary_ : folder_.NewTemporaryPath();
  const int outcome = linked ? unlink(path().c_str()) : rename(path().c_str(), to.c_str());
  if (outcome != 0 && errno != ENOENT) return DiskError("remove a file");
  temporary_ = to;
  return absl::OkStatus();
}

absl::Status ObjectFile::Install() {
  const std::lock_guard lock(mutex_);
  if (rename(temporary_.c_str(), path().c_str()) != 0) return DiskError("rename a file");
  temporary_.clear();
  installed_ = true;
  return absl::OkStatus();
}

absl::StatusOr<Value> ObjectFile::Read(Stream& stream) {
  const WatchdogScope disk(/*on=*/false);
  std::unique_lock lock(mutex_);
  errno = ENOENT;
  const Descriptor file = !temporary_.empty() ? OpenFile(temporary_)
                          : installed_        ? OpenFile(path())
                                              : Descriptor();
  if (!file.valid() && errno != ENOENT) return DiskError("open a file");
  lock.unlock();
  Group* const group = header_.layout.type.sharded ? folder_.group_ : nullptr;
  absl::StatusOr<Value> value = file.valid()
                                    ? ReadStoredValue(file, header_.id, stream, group)
                                    : Error(v1::ERROR_REASON_OBJECT_DAMAGED, "it is missing");
  if (!IsDamage(value.status())) return value;
  // If the whole directory is gone it may come back, so keep the object.
  SPARSED_RETURN_IF_ERROR(folder_.CheckPresent());
  absl::Status fault =
      WithContext(value.status(), fmt::format("the file of {} is damaged", Quoted(header_.name)));
  const std::scoped_lock both(folder_.commit_mutex_, mutex_);
  if (std::exchange(installed_, false)) {
    folder_.SetAside(path(), WithContext(fault, "in the namespace " + Quoted(header_.space)));
  }
  return fault;
}

absl::StatusOr<std::unique_ptr<DataDir>> DataDir::Open(const fs::path& given, Group* group) {
  const fs::path root = fs::absolute(given);
  std::unique_ptr<DataDir> folder(new DataDir(root, group));
  SPARSED_RETURN_IF_ERROR(MakeFolder(folder->objects_));
  SPARSED_RETURN_IF_ERROR(MakeFolder(folder->damaged_));
  // The lock ends with the process, however that ends.
  folder->lock_ = OpenFile(root / "lock", O_RDWR | O_CREAT);
  if (!folder->lock_.valid()) return DiskError("make the lock file");
  if (flock(folder->lock_.get(), LOCK_EX | LOCK_NB) != 0) {
    return errno == EWOULDBLOCK ? absl::FailedPreconditionError("another sparsed is using it")
                                : DiskError("take the lock");
  }
  folder->objects_descriptor_ = OpenFile(folder->objects_, O_RDONLY | O_DIRECTORY);
  if (!folder->objects_descriptor_.valid()) return DiskError("open a folder");
  SPARSED_ASSIGN_OR_RETURN(const std::vector<fs::path> damaged, List(folder->damaged_));
  folder->damaged_files_ = std::ssize(damaged);
  return folder;
}

absl::StatusOr<ObjectFiles> DataDir::Recover() {
  SPARSED_RETURN_IF_ERROR(journal_.Redo());
  SPARSED_ASSIGN_OR_RETURN(const std::vector<fs::path> paths, List(objects_));
  ObjectFiles files;
  std::set<std::string> replaced;
  for (const fs::path& path : paths) {
    if (IsOurTemporary(path)) unlink(path.c_str());
    if (path.extension() != kStored) continue;
    const absl::StatusOr<std::shared_ptr<ObjectFile>> file = Inspect(path);
    if (!file.ok()) return WithContext(file.status(), Escaped(path.filename().string()));
    if (*file == nullptr) continue;
    replaced.insert((*file)->header().replaces);
    files.push_back(*file);
  }
  for (std::shared_ptr<ObjectFile>& file : files) {
    if (!replaced.contains(file->header().id)) continue;
    SPARSED_RETURN_IF_ERROR(Commit({}, {file}));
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
  if (header.ok()) {
    ValueType& type = header->layout.type;
    type.sharded =
        type.kind == Kind::kSparse &&
        ShouldShard(group_, SparseListing::Of(header->layout),
                    type.sharded ? Sharding::kWheneverPossible : Sharding::kIfLargeToHold);
    auto sound = std::make_shared<ObjectFile>(*this, *std::move(header));
    sound->installed_ = true;
    return sound;
  }
  if (!IsDamage(header.status())) return header.status();
  SetAside(path, WithContext(header.status(), "a stored file is damaged"));
  return nullptr;
}

absl::StatusOr<std::shared_ptr<ObjectFile>> DataDir::Stage(StoredHeader header, const Value& value,
                                                           Stream& stream) {
  const WatchdogScope disk(/*on=*/false);
  SPARSED_RETURN_IF_ERROR(CheckPresent());
  const std::chrono::nanoseconds now = std::chrono::system_clock::now().time_since_epoch();
  header.id = RandomToken(2);
  header.written = now.count();
  header.layout = ValueLayoutOf(value);
  auto staged = std::make_shared<ObjectFile>(*this, std::move(header));
  staged->temporary_ = NewTemporaryPath();
  const Descriptor file = OpenFile(staged->temporary_, O_RDWR | O_CREAT | O_EXCL);
  if (!file.valid()) return DiskError("make a file");
  SPARSED_RETURN_IF_ERROR(WriteStored(file, staged->header(), value, stream));
  // Never acknowledge a file that the next start would set aside.
  SPARSED_RETURN_IF_ERROR(ReadStoredHeader(file).status());
  return staged;
}

absl::Status DataDir::Commit(const ObjectFiles& added, const ObjectFiles& removed) {
  const WatchdogScope disk(/*on=*/false);
  const std::lock_guard lock(commit_mutex_);
  SPARSED_RETURN_IF_ERROR(CheckPresent());
  Journal::Change change;
  std::set<std::string> overwritten;
  for (const std::shared_ptr<ObjectFile>& file : added) {
    overwritten.insert(
        change.renames.emplace_back(file->temporary_.filename(), file->path().filename()).second);
  }
  ObjectFiles uninstalled;
  for (const std::shared_ptr<ObjectFile>& file : removed) {
    if (!file->installed_) continue;
    const std::string name = file->path().filename();
    if (!overwritten.contains(name)) change.removals.push_back(name);
    if (!overwritten.contains(name) || !file->Link()) uninstalled.push_back(file);
  }
  const auto move_files = [&]() -> absl::Status {
    for (const auto& file : uninstalled) SPARSED_RETURN_IF_ERROR(file->Uninstall());
    for (const auto& file : added) SPARSED_RETURN_IF_ERROR(file->Install());
    return absl::OkStatus();
  };

  if (uninstalled.size() + added.size() <= 1) {  // One rename is atomic by itself.
    SPARSED_RETURN_IF_ERROR(move_files());
    ExitUnlessOk(journal_.SyncFolder());
  } else {
    SPARSED_RETURN_IF_ERROR(journal_.Begin(change));
    ExitUnlessOk(journal_.SyncFolder());
    ExitUnlessOk(move_files());
    ExitUnlessOk(journal_.End());
  }
  for (const std::shared_ptr<ObjectFile>& file : removed) {
    const std::lock_guard file_lock(file->mutex_);
    file->installed_ = false;
  }
  return absl::OkStatus();
}

absl::Status DataDir::CheckPresent() const {
  struct stat opened{};
  struct stat now{};
  const bool found =
      fstat(objects_descriptor_.get(), &opened) == 0 && stat(objects_.c_str(), &now) == 0;
  if (found && opened.st_dev == now.st_dev && opened.st_ino == now.st_ino) return absl::OkStatus();
  const std::string cause =
      found ? "another folder has taken its place" : std::generic_category().message(errno);
  return Error(v1::ERROR_REASON_INTERNAL, "the data directory is gone: {}", cause);
}

fs::path DataDir::PathOf(const StoredHeader& header) const {
  return objects_ / (Sha256().Add(header.space).Add("/").Add(header.name).Finish() + kStored);
}

fs::path DataDir::NewTemporaryPath() const { return objects_ / (RandomToken(2) + kTemporary); }

void DataDir::SetAside(const fs::path& path, const absl::Status& fault) {
  const fs::path aside = damaged_ / (path.stem().string() + "-" + RandomToken(1) + kStored);
  const bool moved = rename(path.c_str(), aside.c_str()) == 0;
  damaged_files_ += moved;
  spdlog::error("{}; {} {}", std::string(fault.message()), moved ? "it is now" : "it was",
                Escaped((moved ? aside : path).string()));
}

}  // namespace sparsed
