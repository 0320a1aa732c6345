#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

#include "backends/cpu/peaks.h"
#include "bindings.h"
#include "core/threads.h"
#include "gil.h"
#include "maskfuse/maskfuse.h"

namespace nb = nanobind;

namespace {

/// A descriptor that reads as `self._own_handle()`. torch.compile would trace into a Python
/// property, whereas it evaluates a C descriptor and takes the result as an input of the graph.
nb::object handle_descriptor(const nb::type_object& type) {
  static PyGetSetDef definition = {.name = "_handle", .get = [](PyObject* self, void*) {
                                     return PyObject_CallMethod(self, "_own_handle", nullptr);
                                   }};
  return nb::steal(PyDescr_NewGetSet(reinterpret_cast<PyTypeObject*>(type.ptr()), &definition));
}

}  // namespace

NB_MODULE(_native, module) {
  // A mask made from a function keeps that function's globals, and so often itself, until exit.
  nb::set_leak_warnings(false);

  // Other errors derive from std::invalid_argument, which nanobind raises as ValueError.
  nb::register_exception_translator([](const std::exception_ptr& exception, void*) {
    try {
      std::rethrow_exception(exception);
    } catch (const maskfuse::TypeError& error) {
      PyErr_SetString(PyExc_TypeError, error.what());
    }
  });

  maskfuse::set_interrupt_check([] {
    const maskfuse::python::WithGil gil;
    if (PyErr_CheckSignals() != 0) throw nb::python_error();
  });

  module.def("handle_descriptor", &handle_descriptor);
  module.attr("version") = MASKFUSE_VERSION;
  module.attr("max_length") = maskfuse::kMaxLength;
  module.attr("has_cuda") = maskfuse::cuda::is_built();
  module.def("set_num_threads", &maskfuse::set_num_threads);
  module.def("get_num_threads", &maskfuse::get_num_threads);
  module.def("most_default_threads", &maskfuse::most_default_threads);
  module.def("simd_targets", &maskfuse::simd_targets);
  module.def("simd_target", &maskfuse::simd_target);
  module.def("set_simd_target", &maskfuse::set_simd_target);
  module.def("fma_peak", &maskfuse::cpu::fma_peak);
  module.def("read_bandwidth", &maskfuse::cpu::read_bandwidth);
  maskfuse::python::bind_masks(module);
  maskfuse::python::bind_pack(module);
  maskfuse::python::bind_attention(module);
  maskfuse::python::bind_explain(module);
  maskfuse::python::bind_kv_cache(module);
  maskfuse::python::bind_distributed(module);
}
