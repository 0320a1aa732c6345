#include <nanobind/stl/string_view.h>
#include <nanobind/stl/vector.h>

#include "bindings.h"
#include "gil.h"
#include "maskfuse/limits.h"
#include "options.h"
#include "pages.h"
#include "tensors.h"

namespace maskfuse::python {
namespace {

/// The members of `KeyLayout`, in order.
using LayoutValues = std::tuple<std::optional<int64_t>, std::optional<Input>, std::optional<Input>>;

void forward(const Input& q, const Input& k, const Input& v,
             const std::optional<LayoutValues>& layout, const Settings& settings, const Output& out,
             const std::optional<Output>& lse) {
  constexpr std::string_view kCall = "attention";
  const std::array inputs = {view_of(kCall, "q", q), view_of(kCall, "k", k),
                             view_of(kCall, "v", v)};
  Options options = options_of(kCall, settings);
  if (layout) {
    const auto& [length, pages, starts] = *layout;
    options.layout = {length, view_of(kCall, "pages", pages), view_of(kCall, "starts", starts)};
  }
  attention(inputs[0], inputs[1], inputs[2], mask_of(settings),
            with_huge_pages(view_of(kCall, "out", out)), options, view_of(kCall, "lse", lse));
}

using UpstreamArrays = std::tuple<Input, Input, Input, std::optional<Input>>;
using GradientArrays =
    std::tuple<Output, Output, Output, std::optional<Output>, std::optional<Output>>;

void backward(const Input& q, const Input& k, const Input& v, const Settings& settings,
              const UpstreamArrays& upstream, const GradientArrays& gradients) {
  constexpr std::string_view kCall = "attention_backward";
  const auto& [out, lse, d_out, d_lse] = upstream;
  const auto& [d_q, d_k, d_v, d_bias, d_sinks] = gradients;
  attention_backward(
      view_of(kCall, "q", q), view_of(kCall, "k", k), view_of(kCall, "v", v), mask_of(settings),
      {view_of(kCall, "out", out), view_of(kCall, "lse", lse), view_of(kCall, "d_out", d_out),
       view_of(kCall, "d_lse", d_lse)},
      {with_huge_pages(view_of(kCall, "d_q", d_q)), with_huge_pages(view_of(kCall, "d_k", d_k)),
       with_huge_pages(view_of(kCall, "d_v", d_v)), view_of(kCall, "d_bias", d_bias),
       view_of(kCall, "d_sinks", d_sinks)},
      options_of(kCall, settings));
}

void weights(const Input& q, const Input& k, const Settings& settings, const Output& out) {
  constexpr std::string_view kCall = "attention_weights";
  const std::array inputs = {view_of(kCall, "q", q), view_of(kCall, "k", k)};
  attention_weights(inputs[0], inputs[1], mask_of(settings),
                    with_huge_pages(view_of(kCall, "weights", out)), options_of(kCall, settings));
}

void merge_parts(const std::vector<Input>& outs, const std::vector<Input>& lses, const Output& out,
                 const Output& lse, const std::optional<ContextValues>& context) {
  const auto views = [](std::string_view name, const std::vector<Input>& arrays) {
    std::vector<ConstView> result;
    result.reserve(arrays.size());
    for (const Input& array : arrays) result.push_back(view_of("merge", name, array));
    return result;
  };
  maskfuse::merge(views("outs", outs), views("lses", lses), view_of("merge", "out", out),
                  view_of("merge", "lse", lse), context_of(context));
}

}  // namespace

void bind_attention(nb::module_& module) {
  module.attr("max_head_size") = kMaxHeadSize;
  module.def("are_plain", &are_plain);
  module.def("in_memory", &in_memory);
  module.def("attention", &forward, ReleaseGil());
  module.def("attention_backward", &backward, ReleaseGil());
  module.def("attention_weights", &weights, ReleaseGil());
  module.def("merge", &merge_parts, nb::arg(), nb::arg(), nb::arg(), nb::arg(), nb::arg().none(),
             ReleaseGil());
}

}  // namespace maskfuse::python
