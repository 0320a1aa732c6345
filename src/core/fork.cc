#include "core/fork.h"

#include <pthread.h>

#include <atomic>
#include <fstream>
#include <sstream>
#include <string>

namespace maskfuse {
namespace {

/// Reads PF_FORKNOEXEC from the ninth field of /proc/self/stat; see proc(5).
bool was_forked_before_loading() noexcept {
  constexpr unsigned kForkedWithoutExec = 0x40;
  std::string stat;
  std::getline(std::ifstream("/proc/self/stat"), stat, '\0');
  // The second field is the program's name in brackets, and may itself hold spaces and brackets.
  std::istringstream fields(stat.substr(stat.rfind(')') + 1));
  std::string skipped;
  for (int field = 3; field < 9; ++field) fields >> skipped;
  unsigned flags = 0;
  fields >> flags;
  return (flags & kForkedWithoutExec) != 0;
}

std::atomic<int> forks = was_forked_before_loading() ? 1 : 0;
[[maybe_unused]] const int kForkHandler = pthread_atfork(nullptr, nullptr, [] { ++forks; });

}  // namespace

int fork_depth() { return forks; }

}  // namespace maskfuse
