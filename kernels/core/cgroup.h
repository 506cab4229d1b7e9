// What the control groups of this process, as a container or a systemd unit sets them, allow it.
#pragma once

#include <cstdint>
#include <optional>
#include <string>

namespace sparsed {

// Each is the least over the process's group and those above it, under cgroup v1 and v2.
struct CgroupLimits {
  std::optional<int64_t> cores;  // The CPU quota, rounded up.
  std::optional<int64_t> memory_bytes;
};

// `root` is put before /proc and the mount points.
CgroupLimits ReadCgroupLimits(const std::string& root = "");

}  // namespace sparsed
