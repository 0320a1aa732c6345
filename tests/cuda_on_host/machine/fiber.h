#pragma once

#include <csetjmp>
#include <cstddef>
#include <memory>

namespace stand_in {

/// A stack on which a function runs, and can pause. One that is abandoned can be started again.
class Fiber {
 public:
  explicit Fiber(void (*body)());

  /// The next `resume` enters the body from its top.
  void restart() { next_ = &top_; }

  /// Runs the body until it pauses or returns.
  void resume();
  void pause();

 private:
  static void enter();

  void (*body_)();
  std::unique_ptr<std::byte[]> stack_;
  std::jmp_buf top_;
  std::jmp_buf paused_;
  std::jmp_buf* next_ = &top_;
};

}  // namespace stand_in
