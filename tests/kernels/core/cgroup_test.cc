#include "kernels/core/cgroup.h"

#include <gmock/gmock.h>

#include <map>

#include "tests/support/files.h"

namespace sparsed {
namespace {

CgroupLimits LimitsOf(const std::map<std::string, std::string>& files) {
  const test::ScratchFolder root;
  for (const auto& [path, text] : files) {
    std::filesystem::create_directories((root.path() / path).parent_path());
    root.Write(path, text);
  }
  return ReadCgroupLimits(root.path());
}

TEST(CgroupTest, Version2TakesTheLeastOnTheWayToTheRoot) {
  const CgroupLimits limits = LimitsOf({
      {"proc/self/cgroup", "0::/pod/a:b\n"},
      {"proc/self/mountinfo", "30 20 0:26 / /my\\040groups rw shared:4 - cgroup2 cgroup2 rw\n"},
      {"my groups/pod/cpu.max", "250000 100000\n"},
      {"my groups/pod/memory.max", "max\n"},
      {"my groups/pod/a:b/cpu.max", "max 100000\n"},
      {"my groups/pod/a:b/memory.max", "4096\n"},
      {"my groups/other/cpu.max", "1000 100000\n"},
  });
  EXPECT_EQ(limits.cores, 3);
  EXPECT_EQ(limits.memory_bytes, 4096);
}

TEST(CgroupTest, Version1FindsAContainersGroupAtTheTopOfItsMount) {
  const CgroupLimits limits = LimitsOf({
      {"proc/self/cgroup", "5:cpuset:/\n4:memory:/docker/1/job\n3:cpu,cpuacct:/docker/1\n0::/\n"},
      {"proc/self/mountinfo",
       "31 20 0:27 / /set ro - cgroup cgroup rw,cpuset\n"
       "32 20 0:28 /docker/1 /cpu ro - cgroup cgroup rw,cpu,cpuacct\n"
       "33 20 0:28 /docker/12 /neighbour ro - cgroup cgroup rw,cpu,cpuacct\n"
       "34 20 0:29 /docker/1 /memory ro - cgroup cgroup rw,memory\n"},
      {"cpu/cpu.cfs_quota_us", "100000\n"},
      {"cpu/cpu.cfs_period_us", "50000\n"},
      {"neighbour/cpu.cfs_quota_us", "1000\n"},
      {"neighbour/cpu.cfs_period_us", "50000\n"},
      {"memory/memory.limit_in_bytes", "9223372036854771712\n"},
      {"memory/job/memory.limit_in_bytes", "8192\n"},
  });
  EXPECT_EQ(limits.cores, 2);
  EXPECT_EQ(limits.memory_bytes, 8192);
}

TEST(CgroupTest, NoQuotaOrNoFilesMeanNoLimit) {
  EXPECT_EQ(LimitsOf({}).memory_bytes, std::nullopt);
  const CgroupLimits limits = LimitsOf({
      {"proc/self/cgroup", "1:cpu:/\n"},
      {"proc/self/mountinfo", "32 20 0:28 / /cpu ro - cgroup cgroup rw,cpu\n"},
      {"cpu/cpu.cfs_quota_us", "-1\n"},
      {"cpu/cpu.cfs_period_us", "100000\n"},
  });
  EXPECT_EQ(limits.cores, std::nullopt);
}

}  // namespace
}  // namespace sparsed
