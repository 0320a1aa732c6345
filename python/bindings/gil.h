// Letting go of the GIL and taking it back, also on a daemon thread while Python shuts down.
#pragma once

#include <nanobind/nanobind.h>

#include <chrono>
#include <thread>

namespace maskfuse::python {

/// Before 3.14, Python ends a thread that asks for the GIL during shutdown by unwinding its stack,
/// which aborts the process at the first destructor. This parks the thread instead, as 3.14 does.
template <class Take>
auto take_gil(const Take& take) {
  try {
    return take();
  } catch (...) {
    while (true) std::this_thread::sleep_for(std::chrono::hours(1));
  }
}

class WithoutGil {
 public:
  WithoutGil() = default;
  WithoutGil(const WithoutGil&) = delete;
  ~WithoutGil() {
    take_gil([this] { PyEval_RestoreThread(state_); });
  }

 private:
  PyThreadState* state_ = PyEval_SaveThread();
};

class WithGil {
 public:
  WithGil() = default;
  WithGil(const WithGil&) = delete;
  ~WithGil() { PyGILState_Release(state_); }

 private:
  PyGILState_STATE state_ = take_gil([] { return PyGILState_Ensure(); });
};

using ReleaseGil = nanobind::call_guard<WithoutGil>;

}  // namespace maskfuse::python
