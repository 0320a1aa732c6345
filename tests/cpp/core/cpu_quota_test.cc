#include "core/cpu_quota.h"

#include <gtest/gtest.h>
#include <unistd.h>

#include <filesystem>
#include <fstream>
#include <map>

namespace maskfuse {
namespace {

/// The quota on a system where the process is in `groups`, with these files under /sys/fs/cgroup.
std::optional<int> quota_of(const std::string& groups,
                            const std::map<std::string, std::string>& files) {
  const std::filesystem::path root = testing::TempDir() + "quota" + std::to_string(getpid());
  const auto write = [&](const std::string& name, const std::string& text) {
    std::filesystem::create_directories((root / name).parent_path());
    std::ofstream(root / name) << text << '\n';
  };
  write("proc/self/cgroup", groups);
  for (const auto& [name, text] : files) write("sys/fs/cgroup/" + name, text);
  const auto quota = cpu_quota(root);
  std::filesystem::remove_all(root);
  return quota;
}

TEST(CpuQuota, IsRoundedUp) {
  EXPECT_EQ(quota_of("0::/", {{"cpu.max", "250000 100000"}}), 3);
  EXPECT_EQ(quota_of("0::/", {{"cpu.max", "1000 100000"}}), 1);
}

TEST(CpuQuota, IsTheLeastOfAllAncestors) {
  EXPECT_EQ(quota_of("0::/pods/a:b/job", {{"pods/cpu.max", "800000 100000"},
                                          {"pods/a:b/cpu.max", "200000 50000"},
                                          {"pods/a:b/job/cpu.max", "max 100000"},
                                          {"pods/other/cpu.max", "100000 100000"}}),
            4);
}

TEST(CpuQuota, IsFoundInAVersion1ContainerThatSeesTheHostsPath) {
  EXPECT_EQ(quota_of("5:cpuset:/small\n4:cpu,cpuacct:/docker/1f\n0::/",
                     {{"cpu/cpu.cfs_quota_us", "200000"},
                      {"cpu/cpu.cfs_period_us", "100000"},
                      {"cpu/small/cpu.cfs_quota_us", "100000"},
                      {"cpu/small/cpu.cfs_period_us", "100000"}}),
            2);
}

TEST(CpuQuota, MayBeAbsent) {
  EXPECT_EQ(quota_of("0::/", {{"cpu.max", "max 100000"}}), std::nullopt);
  EXPECT_EQ(quota_of("1:cpu:/", {{"cpu/cpu.cfs_quota_us", "-1"}, {"cpu/cpu.cfs_period_us", "9"}}),
            std::nullopt);
  EXPECT_EQ(cpu_quota("/no such folder"), std::nullopt);
}

}  // namespace
}  // namespace maskfuse
