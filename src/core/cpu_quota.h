// A container may show a process every core of its host, and grant it the time of only a few.
#pragma once

#include <optional>
#include <string>

namespace maskfuse {

/// How many cores' time, rounded up, the cgroups of this process and their ancestors allow it.
/// `root` is the folder that holds proc/ and sys/.
std::optional<int> cpu_quota(const std::string& root = "");

}  // namespace maskfuse
