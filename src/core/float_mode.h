#pragma once

#include <cfenv>

namespace maskfuse {

/// While it lives, this thread rounds to nearest, keeps subnormal numbers and traps on nothing.
/// Each thread has a mode of its own, so results would otherwise depend on which thread ran a task.
class DefaultFloatMode {
 public:
  DefaultFloatMode() {
    fegetmode(&before_);
    fesetmode(FE_DFL_MODE);
  }
  DefaultFloatMode(const DefaultFloatMode&) = delete;
  DefaultFloatMode& operator=(const DefaultFloatMode&) = delete;
  ~DefaultFloatMode() { fesetmode(&before_); }

 private:
  femode_t before_{};
};

}  // namespace maskfuse
