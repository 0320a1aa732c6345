#include <nanobind/stl/array.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/pair.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/tuple.h>
#include <nanobind/stl/vector.h>

#include <cstring>
#include <memory>

#include "arrays.h"
#include "bindings.h"
#include "context.h"
#include "gil.h"
#include "maskfuse/mask.h"
#include "sizes.h"

namespace maskfuse::python {
namespace {

using Rows = std::vector<std::vector<int64_t>>;

Side side_of(bool left) { return left ? Side::kLeft : Side::kRight; }
PaddedQueries queries_of(bool empty) {
  return empty ? PaddedQueries::kEmpty : PaddedQueries::kAttend;
}

using Slab = nb::ndarray<const bool, nb::ndim<2>, nb::c_contig, nb::device::cpu>;

/// What answers for a slab, and its name.
using Source = std::pair<nb::callable, std::string>;

SlabFunction slab_function(Source source) {
  auto& [callback, name] = source;
  const std::shared_ptr<PyObject> function(callback.release().ptr(), [](PyObject* object) {
    const WithGil gil;
    Py_DECREF(object);
  });
  auto fill = [function](int64_t b, int64_t h, int64_t p, const View& out) {
    const WithGil gil;
    const nb::tuple arguments = nb::make_tuple(b, h, p, out.shape[0], out.shape[1]);
    // Python code lets go of the GIL as it runs, and takes it again.
    const nb::object result =
        nb::steal(take_gil([&] { return PyObject_CallObject(function.get(), arguments.ptr()); }));
    if (!result) throw nb::python_error();
    const auto slab = nb::cast<Slab>(result);
    if (slab.size() != static_cast<size_t>(out.shape[0] * out.shape[1])) {
      throw Error("from_function: the function's result has the wrong size");
    }
    std::memcpy(out.data, slab.data(), slab.size());
  };
  return {std::move(fill), std::move(name)};
}

Mask from_source(Source source, bool by_sample, bool by_head, const std::optional<Sizes>& sizes) {
  SlabFunction function = slab_function(std::move(source));
  function.by_sample = by_sample;
  function.by_head = by_head;
  return sizes ? from_function(std::move(function), shape_of(*sizes))
               : from_function(std::move(function));
}

Mask from_bytes(const nb::bytes& bytes, const std::vector<Source>& sources) {
  std::vector<SlabFunction> functions;
  functions.reserve(sources.size());
  for (const Source& source : sources) functions.push_back(slab_function(source));
  return deserialise({bytes.c_str(), bytes.size()}, functions);
}

using Indices =
    std::optional<nb::ndarray<const int64_t, nb::ndim<1>, nb::c_contig, nb::device::cpu>>;

Mask select(const Mask& mask, int64_t q_len, int64_t k_len, const Indices& queries,
            const Indices& keys) {
  const auto span_of = [](const Indices& indices) {
    return indices ? Mask::Indices({indices->data(), indices->size()}) : std::nullopt;
  };
  return mask.select(q_len, k_len, span_of(queries), span_of(keys));
}

void bind_mask_class(nb::module_& module) {
  nb::class_<MaskExtents>(module, "Extents")
      .def_ro("batch", &MaskExtents::batch)
      .def_ro("heads", &MaskExtents::heads)
      .def_ro("queries", &MaskExtents::queries)
      .def_ro("keys", &MaskExtents::keys)
      .def_ro("by_sample", &MaskExtents::by_sample)
      .def_ro("by_head", &MaskExtents::by_head)
      .def_ro("by_query", &MaskExtents::by_query)
      .def_ro("is_live", &MaskExtents::is_live)
      .def_ro("filled_queries", &MaskExtents::filled_queries)
      .def_ro("filled_keys", &MaskExtents::filled_keys)
      .def_ro("telling_keys", &MaskExtents::telling_keys);

  nb::class_<Mask>(module, "Mask")
      .def(nb::init<>())
      .def("__and__", [](const Mask& left, const Mask& right) { return left & right; })
      .def("__or__", [](const Mask& left, const Mask& right) { return left | right; })
      .def("__invert__", [](const Mask& mask) { return ~mask; })
      .def("__repr__", &Mask::repr)
      .def("at", nb::overload_cast<PerSample>(&Mask::at, nb::const_))
      .def("select", &select, nb::arg(), nb::arg(), nb::arg().none(), nb::arg().none())
      .def("named", [](const Mask& mask, const std::string& text) { return mask.named(text); })
      .def("serialise",
           [](const Mask& mask) {
             const std::string bytes = mask.serialise();
             return nb::bytes(bytes.data(), bytes.size());
           })
      .def(
          "frozen",
          [](const Mask& mask, const Sizes& sizes) { return mask.frozen(shape_of(sizes)); },
          ReleaseGil())
      .def_prop_ro("extents", &Mask::extents, nb::rv_policy::copy)
      .def(
          "dense",
          [](const Mask& mask, const Output& out) {
            mask.dense(view_of("mask.dense", "out", out));
          },
          ReleaseGil())
      .def(
          "density",
          [](const Mask& mask, const Sizes& sizes, int64_t cell_queries, int64_t cell_keys,
             const Output& out) {
            mask.density(shape_of(sizes), cell_queries, cell_keys,
                         view_of("mask.density", "out", out));
          },
          ReleaseGil())
      .def(
          "tiles",
          [](const Mask& mask, const Sizes& sizes, const Input& corners, const Output& out) {
            mask.tiles(shape_of(sizes), view_of("mask.tiles", "corners", corners),
                       view_of("mask.tiles", "out", out));
          },
          ReleaseGil())
      .def(
          "count", [](const Mask& mask, const Sizes& sizes) { return mask.count(shape_of(sizes)); },
          ReleaseGil())
      .def(
          "plan", [](const Mask& mask, const Sizes& sizes) { return mask.plan(shape_of(sizes)); },
          ReleaseGil());
}

}  // namespace

void bind_masks(nb::module_& module) {
  bind_mask_class(module);
  module.def("subsequent_mask", &subsequent_mask);
  module.def("causal", &causal);
  module.def("window", &window);
  module.def("chunks", &chunks);
  module.def("prefix", &prefix);
  module.def("per_head", &per_head);
  module.def("documents_from_lengths", nb::overload_cast<const Rows&>(&documents_from_lengths));
  module.def("documents_from_lengths",
             nb::overload_cast<const Rows&, const Rows&>(&documents_from_lengths));
  module.def("documents_from_cu_seqlens",
             nb::overload_cast<const Rows&>(&documents_from_cu_seqlens));
  module.def("documents_from_cu_seqlens",
             nb::overload_cast<const Rows&, const Rows&>(&documents_from_cu_seqlens));
  module.def("from_function", &from_source, nb::arg(), nb::arg(), nb::arg(), nb::arg().none());
  module.def("deserialise", &from_bytes);

  module.def("neighborhood",
             [](const std::vector<std::tuple<int64_t, int64_t, int64_t, bool>>& axes) {
               std::vector<GridAxis> grid;
               grid.reserve(axes.size());
               for (const auto& [length, size, dilation, is_causal] : axes)
                 grid.push_back({length, size, dilation, is_causal});
               return neighborhood(std::move(grid));
             });
  module.def("padding_mask", [](const Input& tokens, int64_t pad_id) {
    return padding_mask(view_of("padding_mask", "tokens", tokens), pad_id);
  });
  module.def("padding_from_lengths", [](PerSample lengths, bool left, bool queries) {
    return padding(std::move(lengths), side_of(left), queries_of(queries));
  });
  module.def("padding_from_keep", [](const Input& keep, bool left, bool queries) {
    return padding(view_of("padding", "keep", keep), side_of(left), queries_of(queries));
  });
  module.def("query_padding_from_lengths", [](PerSample lengths, bool left) {
    return query_padding(std::move(lengths), side_of(left));
  });
  module.def("query_padding_from_keep",
             [](const Input& keep) { return query_padding(view_of("padding", "queries", keep)); });
  module.def("documents",
             [](const Input& ids) { return documents(view_of("documents", "ids", ids)); });
  module.def("documents_from_position_ids", [](const Input& positions) {
    return documents_from_position_ids(view_of("documents", "position_ids", positions));
  });
  module.def("tree",
             [](const Input& parents) { return tree(view_of("tree", "parents", parents)); });
  module.def("blocks", [](const Input& layout, int64_t size) {
    return blocks(view_of("blocks", "layout", layout), size);
  });
  module.def(
      "from_dense",
      [](const Input& array) { return from_dense(view_of("from_dense", "array", array)); },
      ReleaseGil());
  module.def(
      "scan_on_device",
      [](const Input& array, const ContextValues& context) {
        return cuda::scan(view_of("from_dense", "array", array), context_of(context));
      },
      ReleaseGil());
  module.def(
      "scan_bias_on_device",
      [](const Input& array, const std::optional<Input>& gap, const ContextValues& context) {
        std::optional<ConstView> gap_view;
        if (gap) gap_view = view_of("from_bias", "gap", *gap);
        return cuda::scan_bias(view_of("from_bias", "array", array), gap_view, context_of(context));
      },
      nb::arg(), nb::arg().none(), nb::arg(), ReleaseGil());
  module.def(
      "from_bias",
      [](const Input& array, bool hide_fills) {
        BiasMask scanned = from_bias(view_of("from_bias", "array", array), hide_fills);
        return std::tuple(std::move(scanned.mask), scanned.needs_bias, scanned.gap);
      },
      ReleaseGil());
  module.def(
      "from_additive",
      [](const Input& array) { return from_additive(view_of("from_additive", "array", array)); },
      ReleaseGil());
}

}  // namespace maskfuse::python
