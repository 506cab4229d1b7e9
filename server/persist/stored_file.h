// The file of a persistent object. docs/storage.md describes the format.
#pragma once

#include <string>

#include "kernels/core/descriptor.h"
#include "kernels/runtime/device.h"
#include "server/persist/revision.h"
#include "server/values/value_layout.h"

namespace sparsed {

class Group;

// Every version of the format has its checksum here, in hexadecimal digits: the SHA-256 of the
// whole file with a "0" for each of them.
inline constexpr size_t kChecksumOffset = 35;

struct StoredHeader {
  std::string space;
  std::string name;
  std::string id;  // Of this file alone.
  // The id of the file that held this object under its former name. The store never sets it, but a
  // file may have it. If a crash has left that other file behind, a start removes it.
  std::string replaces;
  int64_t written = 0;  // In nanoseconds since 1970.
  ValueLayout layout;
  Revision revision;
};

// Writes an empty file and syncs it. `header` has the layout of `value`.
absl::Status WriteStored(const Descriptor& file, const StoredHeader& header, const Value& value,
                         Stream& stream);

// These two fail with ERROR_REASON_OBJECT_DAMAGED if the fault is in the file's bytes, and with
// ERROR_REASON_NOT_OFFERED for a sound file of a later version.

// Checks that the header agrees with itself and with the size of the file.
absl::StatusOr<StoredHeader> ReadStoredHeader(const Descriptor& file);
// Checks the checksum and every index, and that it is the file with this `id`. Waits for the
// stream. With a `group`, the matrix goes to its ranks.
absl::StatusOr<Value> ReadStoredValue(const Descriptor& file, const std::string& id, Stream& stream,
                                      Group* group = nullptr);

// Whether its first bytes are what WriteStored leaves there, if it is stopped at any point.
bool BeginsAsStored(const Descriptor& file);

absl::Status WriteAt(const Descriptor& file, int64_t offset, std::string_view bytes);

// For the system call that has just failed: ERROR_REASON_DISK_FULL or ERROR_REASON_INTERNAL.
absl::Status DiskError(std::string_view doing);

}  // namespace sparsed
