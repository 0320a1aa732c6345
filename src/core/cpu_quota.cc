#include "core/cpu_quota.h"

#include <algorithm>
#include <cmath>
#include <fstream>

namespace maskfuse {
namespace {

/// The cores that one cgroup grants, or nothing. No quota is "max" in version 2, and -1 in 1.
std::optional<double> granted(const std::string& group, bool version_2) {
  double quota = 0;
  double period = 0;
  if (version_2) {
    std::ifstream(group + "/cpu.max") >> quota >> period;
  } else {
    std::ifstream(group + "/cpu.cfs_quota_us") >> quota;
    std::ifstream(group + "/cpu.cfs_period_us") >> period;
  }
  return quota > 0 && period > 0 ? std::optional(quota / period) : std::nullopt;
}

}  // namespace

std::optional<int> cpu_quota(const std::string& root) {
  std::optional<int> least;
  std::ifstream groups(root + "/proc/self/cgroup");
  std::string id;
  std::string controllers;
  std::string path;
  while (std::getline(groups, id, ':') && std::getline(groups, controllers, ':') &&
         std::getline(groups, path)) {
    const bool version_2 = controllers.empty();
    if (!version_2 && ("," + controllers + ",").find(",cpu,") == std::string::npos) continue;
    const std::string mount = root + (version_2 ? "/sys/fs/cgroup" : "/sys/fs/cgroup/cpu");
    // Up to the mount itself, which in a container is often the process's own group.
    for (size_t end = path.size(); end != std::string::npos; end = path.rfind('/')) {
      path.resize(end);
      if (const auto cores = granted(mount + path, version_2)) {
        const int whole = static_cast<int>(std::ceil(*cores));
        least = std::min(least.value_or(whole), whole);
      }
    }
  }
  return least;
}

}  // namespace maskfuse
