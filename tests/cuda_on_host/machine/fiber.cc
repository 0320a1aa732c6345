// swapcontext makes a system call, so it serves only to reach a new stack. Switches use _longjmp,
// whose fortified form refuses to change stacks.
#undef _FORTIFY_SOURCE
#include "machine/fiber.h"

#include <ucontext.h>

namespace stand_in {
namespace {

// Not a power of two, or the tops of all stacks would compete for the same cache lines.
constexpr size_t kStackBytes = 65 * 1024 + 192;

std::jmp_buf caller;
Fiber* newest = nullptr;

}  // namespace

Fiber::Fiber(void (*body)())
    : body_(body), stack_(std::make_unique_for_overwrite<std::byte[]>(kStackBytes)) {
  ucontext_t context;
  getcontext(&context);
  context.uc_stack = {.ss_sp = stack_.get(), .ss_size = kStackBytes};
  makecontext(&context, enter, 0);
  newest = this;
  if (_setjmp(caller) == 0) setcontext(&context);
}

void Fiber::enter() {
  Fiber* const volatile fiber = newest;
  if (_setjmp(fiber->top_) != 0) fiber->body_();
  _longjmp(caller, 1);
}

void Fiber::resume() {
  if (_setjmp(caller) == 0) _longjmp(*next_, 1);
}

void Fiber::pause() {
  next_ = &paused_;
  if (_setjmp(paused_) == 0) _longjmp(caller, 1);
}

}  // namespace stand_in
