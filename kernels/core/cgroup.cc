#include "kernels/core/cgroup.h"

#include <algorithm>
#include <fstream>
#include <vector>

#include "absl/strings/str_replace.h"
#include "absl/strings/str_split.h"

namespace sparsed {
namespace {

using Words = std::vector<std::string>;

bool Lists(const std::string& list, const std::string& word) {
  const Words words = absl::StrSplit(list, ',');
  return std::ranges::find(words, word) != words.end();
}

// The process's group for a controller of v1 or, if `controller` is empty, in v2.
std::optional<std::string> GroupOf(const std::string& root, const std::string& controller) {
  std::ifstream file(root + "/proc/self/cgroup");
  for (std::string line; std::getline(file, line);) {
    const Words fields = absl::StrSplit(line, absl::MaxSplits(':', 2));  // ID:CONTROLLERS:PATH
    if (fields.size() == 3 && Lists(fields[1], controller)) return fields[2];
  }
  return std::nullopt;
}

// The folders of that group and of those above it, as far up as they are mounted.
Words FoldersOf(const std::string& root, const std::string& controller) {
  const std::optional<std::string> group = GroupOf(root, controller);
  if (!group) return {};
  const auto unescaped = [](const std::string& path) {
    return absl::StrReplaceAll(path, {{"\\040", " "}, {"\\134", "\\"}});
  };
  Words folders;
  std::ifstream file(root + "/proc/self/mountinfo");
  for (std::string line; std::getline(file, line);) {
    // ID PARENT DEVICE TOP_GROUP MOUNT_POINT ... - TYPE SOURCE OPTIONS
    const Words fields = absl::StrSplit(line, ' ');
    if (fields.size() < 10) continue;
    const std::string& type = fields[fields.size() - 3];
    if (type != (controller.empty() ? "cgroup2" : "cgroup")) continue;
    if (!controller.empty() && !Lists(fields.back(), controller)) continue;
    const std::string top = fields[3] == "/" ? "" : unescaped(fields[3]);
    if (!(*group + "/").starts_with(top + "/")) continue;
    std::string folder = root + unescaped(fields[4]);
    folders.push_back(folder);
    const Words below = absl::StrSplit(group->substr(top.size()), '/', absl::SkipEmpty());
    for (const std::string& name : below) folders.push_back(folder.append("/").append(name));
  }
  return folders;
}

// Where there is no limit, the files hold "max" or -1.
int64_t NumberIn(const std::string& path) {
  int64_t number = 0;
  std::ifstream(path) >> number;
  return number;
}

void Lower(std::optional<int64_t>& limit, int64_t value) {
  if (value > 0) limit = std::min(limit.value_or(value), value);
}

int64_t CoresFor(int64_t quota, int64_t period) {
  return quota > 0 && period > 0 ? 1 + (quota - 1) / period : 0;
}

}  // namespace

CgroupLimits ReadCgroupLimits(const std::string& root) {
  CgroupLimits limits;
  for (const std::string& folder : FoldersOf(root, "")) {
    int64_t quota = 0;
    int64_t period = 0;
    std::ifstream(folder + "/cpu.max") >> quota >> period;
    Lower(limits.cores, CoresFor(quota, period));
    Lower(limits.memory_bytes, NumberIn(folder + "/memory.max"));
  }
  for (const std::string& folder : FoldersOf(root, "cpu")) {
    Lower(limits.cores, CoresFor(NumberIn(folder + "/cpu.cfs_quota_us"),
                                 NumberIn(folder + "/cpu.cfs_period_us")));
  }
  for (const std::string& folder : FoldersOf(root, "memory")) {
    Lower(limits.memory_bytes, NumberIn(folder + "/memory.limit_in_bytes"));
  }
  return limits;
}

}  // namespace sparsed
