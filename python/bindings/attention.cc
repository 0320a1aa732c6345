#include <nanobind/stl/vector.h>

#include "bindings.h"
#include "gil.h"
#include "options.h"
#include "pages.h"

namespace maskfuse::python {
namespace {

void forward(const Input& q, const Input& k, const Input& v, std::optional<int64_t> slots,
             const Settings& settings, const Output& out, const std::optional<Output>& lse) {
  constexpr std::string_view kCall = "attention";
  std::array inputs = {view_of(kCall, "q", q), view_of(kCall, "k", k), view_of(kCall, "v", v)};
  if (slots) {
    for (ConstView& array : std::span(inputs).last(2))
      array.shape[2] = std::min(array.shape[2], *slots);
  }
  attention(inputs[0], inputs[1], inputs[2], mask_of(settings),
            with_huge_pages(view_of(kCall, "out", out)), options_of(kCall, settings),
            view_of(kCall, "lse", lse));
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
  module.def("attention", &forward, ReleaseGil());
  module.def("offer_pages", [](const Output& bytes) { return offer_pages(bytes.view); });
  module.def("attention_backward", &backward, ReleaseGil());
  module.def("attention_weights", &weights, ReleaseGil());
  module.def("merge", &merge_parts, nb::arg(), nb::arg(), nb::arg(), nb::arg(), nb::arg().none(),
             ReleaseGil());
}

}  // namespace maskfuse::python
