// A cache on the stand-in, with the calls of maskfuse's native one, so that the Python class can
// drive it. Also graphs.
#include <nanobind/stl/optional.h>
#include <nanobind/stl/tuple.h>
#include <nanobind/stl/vector.h>

#include "machine/graph.h"
#include "maskfuse/kv_cache.h"
#include "module.h"

namespace nb = nanobind;

namespace maskfuse {
namespace {

struct Cache : KVCache {
  using KVCache::KVCache;
  explicit Cache(KVCache cache) : KVCache(std::move(cache)) {}
};

using Ignored = std::optional<int>;

cuda::Context context() { return {.stream = stand_in::current_stream()}; }

std::optional<View> if_given(const std::optional<nb::object>& array) {
  return array ? std::optional(on_device(*array)) : std::nullopt;
}

void append(Cache& cache, nb::handle k, nb::handle v, const std::optional<PerSample>& lengths,
            bool left, bool packed, int64_t layer, Ignored, Ignored) {
  const CacheOptions options = {layer, 1, context()};
  if (packed) return cache.append_packed(on_device(k), on_device(v), *lengths, options);
  cache.append(on_device(k), on_device(v), lengths, left ? Side::kLeft : Side::kRight, options);
}

void attend(const Cache& cache, nb::handle q, const nb::tuple& settings, bool has_mask,
            bool is_causal, int64_t layer, nb::handle out, const std::optional<nb::object>& lse) {
  const auto extra = has_mask ? std::optional(nb::cast<Mask>(settings[0])) : std::nullopt;
  cache.attend(on_device(q), on_device(out), extra, {.cuda = context()}, if_given(lse), layer,
               is_causal);
}

void read(const Cache& cache, const std::optional<nb::object>& keys,
          const std::optional<nb::object>& values, int64_t layer, Ignored, Ignored) {
  cache.read(if_given(keys), if_given(values), {layer});
}

nb::object sizes(const Cache& cache, int64_t layer) {
  const auto form = cache.form(layer);
  if (!form) return nb::none();
  return nb::make_tuple(form->heads, form->key_size, form->value_size);
}

}  // namespace

void bind_cache(nb::module_& module) {
  nb::class_<Cache>(module, "Cache")
      .def(nb::init<int64_t, std::optional<Mask>, int64_t, int64_t>())
      .def("append", &append)
      .def("attend", &attend)
      .def("add", &Cache::add)
      .def("reorder", [](Cache& cache, const PerSample& samples) { cache.reorder(samples); })
      .def("truncate", &Cache::truncate)
      .def("accept",
           [](Cache& cache, const std::vector<PerSample>& rows, Ignored) { cache.accept(rows); })
      .def("reserve", [](Cache& cache, int64_t tokens, Ignored) { return cache.reserve(tokens); })
      .def("read", &read)
      .def("sizes", &sizes)
      .def("restored",
           [](const Cache& cache, const std::optional<Mask>& mask) {
             return Cache(KVCache::deserialise(cache.serialise(), mask, {0}));
           })
      .def_prop_ro("lengths", &Cache::lengths)
      .def_prop_ro("nbytes", &Cache::nbytes);

  nb::class_<stand_in::Graph>(module, "Graph").def("replay", &stand_in::Graph::replay);
  module.def("begin_capture", stand_in::begin_capture);
  module.def("end_capture", stand_in::end_capture);
}

}  // namespace maskfuse
