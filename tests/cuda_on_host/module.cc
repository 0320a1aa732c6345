// The library's C++ calls, on tensors of the host that are said to be on a GPU. Masks are the
// objects of maskfuse's own module.
#include <nanobind/nanobind.h>
#include <nanobind/ndarray.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

#include <algorithm>
#include <utility>

#include "machine/graph.h"
#include "machine/settings.h"
#include "maskfuse/maskfuse.h"
#include "module.h"

namespace nb = nanobind;

namespace maskfuse {
namespace {

DType dtype_of(nb::dlpack::dtype dtype) {
  if (dtype == nb::dtype<bool>()) return DType::kBool;
  if (dtype == nb::dtype<int32_t>()) return DType::kInt32;
  if (dtype == nb::dtype<int64_t>()) return DType::kInt64;
  if (dtype == nb::dtype<float>()) return DType::kFloat32;
  if (dtype == nb::dtype<double>()) return DType::kFloat64;
  return dtype.code == nb::dtype<float>().code ? DType::kFloat16 : DType::kBFloat16;
}

int64_t lent_blocks = 0;

/// Stands for a caller's allocator.
std::shared_ptr<void> lend(size_t bytes) {
  constexpr size_t kAlignment = 256;
  ++lent_blocks;
  return {std::aligned_alloc(kAlignment, bytes + -bytes % kAlignment), [](void* memory) {
            --lent_blocks;
            std::free(memory);
          }};
}

/// The arrays and options of a call, by name.
struct Named {
  nb::dict values;

  View operator[](const char* name) const { return on_device(values[name]); }

  template <class AnyView = ConstView>
  std::optional<AnyView> array(const char* name) const {
    return values.contains(name) ? std::optional<AnyView>((*this)[name]) : std::nullopt;
  }

  template <class T>
  std::optional<T> number(const char* name) const {
    return values.contains(name) ? std::optional(nb::cast<T>(values[name])) : std::nullopt;
  }

  cuda::Context context() const {
    return {.stream = stand_in::current_stream(),
            .allocate = values.contains("lend") ? lend : cuda::Allocator(),
            .deterministic = number<bool>("deterministic").value_or(false),
            .allocates_plans = true};
  }

  Options options() const {
    return {.scale = number<double>("scale"),
            .bias = array("bias"),
            .softcap = number<double>("softcap"),
            .sinks = array("sinks"),
            .alibi = array("alibi"),
            .dropout = number<double>("dropout").value_or(0.0),
            .seed = number<uint64_t>("seed"),
            .cuda = context(),
            .layout = {number<int64_t>("length"), array("pages"), array("starts")}};
  }
};

void forward(const Mask& mask, const nb::dict& values) {
  const Named named{values};
  attention(named["q"], named["k"], named["v"], mask, named["out"], named.options(), named["lse"]);
}

void backward(const Mask& mask, const nb::dict& values) {
  const Named named{values};
  attention_backward(named["q"], named["k"], named["v"], mask,
                     {named["out"], named["lse"], named["d_out"], named.array("d_lse")},
                     {named["d_q"], named["d_k"], named["d_v"], named.array<View>("d_bias"),
                      named.array<View>("d_sinks")},
                     named.options());
}

void weights(const Mask& mask, const nb::dict& values) {
  const Named named{values};
  attention_weights(named["q"], named["k"], mask, named["weights"], named.options());
}

auto explanation(const Mask& mask, const nb::dict& values) {
  const Named named{values};
  const Explanation result = explain(named["q"], named["k"], named["v"], mask, named.options());
  return nb::make_tuple(result.kernel, result.visible_pairs, result.computed_pairs);
}

void merge_parts(const nb::list& outs, const nb::list& lses, nb::handle out, nb::handle lse) {
  const auto views = [](const nb::list& tensors) {
    std::vector<ConstView> result;
    for (const nb::handle tensor : tensors) result.push_back(on_device(tensor));
    return result;
  };
  merge(views(outs), views(lses), on_device(out), on_device(lse));
}

}  // namespace

View on_device(nb::handle tensor) {
  const auto array = nb::cast<nb::ndarray<>>(tensor, false);
  View view{array.data(), dtype_of(array.dtype()), static_cast<int>(array.ndim())};
  std::copy_n(array.shape_ptr(), view.rank, view.shape.begin());
  std::copy_n(array.stride_ptr(), view.rank, view.strides.begin());
  view.device = {0};
  return view;
}

NB_MODULE(cuda_on_host, module) {
  bind_cache(module);
  module.def("forward", forward);
  module.def("backward", backward);
  module.def("weights", weights);
  module.def("explain", explanation);
  module.def("merge", merge_parts);
  module.def("scan",
             [](nb::handle array) { return cuda::scan(on_device(array), Named().context()); });
  module.def("scan_bias", [](const nb::dict& values) {
    return cuda::scan_bias(Named{values}["bias"], Named{values}.array("gap"), Named().context());
  });
  module.def("blocks", [] { return nb::make_tuple(stand_in::allocated_blocks(), lent_blocks); });
  module.def("use_stream", [](uint64_t id, bool others_are_busy) {
    stand_in::stream_id = id;
    stand_in::others_are_busy = others_are_busy;
  });
  module.def("is_capturing", [] { return stand_in::current_stream() != nullptr; });
  module.def("take_launches", [] { return std::exchange(stand_in::launches, {}); });
  module.def("configure", [](uint32_t seed, int multiprocessors, int compute_capability,
                             const std::string& mistake, int barrier) {
    stand_in::settings = {seed, multiprocessors, compute_capability, mistake, barrier};
  });
}

}  // namespace maskfuse
