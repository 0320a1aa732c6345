// The Python class takes a lock around each of these, so none waits for the cache with the GIL.
// Changes keep the GIL, so that no `fork` copies one half done.
#include "maskfuse/kv_cache.h"

#include <nanobind/stl/vector.h>

#include "bindings.h"
#include "gil.h"
#include "options.h"
#include "pages.h"

namespace maskfuse::python {
namespace {

using Context = std::optional<ContextValues>;
using Bytes = nb::ndarray<nb::numpy, uint8_t, nb::ndim<1>, nb::c_contig>;

void append(KVCache& cache, const Input& k, const Input& v, const std::optional<PerSample>& lengths,
            bool left, bool packed, int64_t layer, int threads, const Context& context) {
  const std::array arrays = {view_of("KVCache.append", "k", k), view_of("KVCache.append", "v", v)};
  const CacheOptions options = {layer, threads, context_of(context)};
  if (packed)
    return cache.append_packed(arrays[0], arrays[1], lengths.value_or(PerSample()), options);
  cache.append(arrays[0], arrays[1], lengths, left ? Side::kLeft : Side::kRight, options);
}

void attend(const KVCache& cache, const Input& q, const Settings& settings, bool has_mask,
            bool is_causal, int64_t layer, const Output& out, const std::optional<Output>& lse) {
  constexpr std::string_view kCall = "KVCache.attend";
  const ConstView queries = view_of(kCall, "q", q);
  cache.attend(queries, with_huge_pages(view_of(kCall, "out", out)),
               has_mask ? std::optional(mask_of(settings)) : std::nullopt,
               options_of(kCall, settings), view_of(kCall, "lse", lse), layer, is_causal);
}

void read(const KVCache& cache, const std::optional<Output>& keys,
          const std::optional<Output>& values, int64_t layer, int threads, const Context& context) {
  cache.read(view_of("KVCache.read", "keys", keys), view_of("KVCache.read", "values", values),
             {layer, threads, context_of(context)});
}

std::optional<std::tuple<int64_t, int64_t, int64_t>> sizes(const KVCache& cache, int64_t layer) {
  const std::optional<TokenForm> form = cache.form(layer);
  if (!form) return std::nullopt;
  return std::tuple(form->heads, form->key_size, form->value_size);
}

Bytes serialise(const KVCache& cache, const Context& context) {
  auto* const bytes = new std::string(cache.serialise(context_of(context)));
  const nb::capsule owner(bytes,
                          [](void* held) noexcept { delete static_cast<std::string*>(held); });
  return {bytes->data(), {bytes->size()}, owner};
}

KVCache deserialise(
    const nb::ndarray<const uint8_t, nb::ndim<1>, nb::c_contig, nb::device::cpu>& bytes,
    const std::optional<Mask>& mask, int device, const Context& context) {
  return KVCache::deserialise({reinterpret_cast<const char*>(bytes.data()), bytes.size()}, mask,
                              {device}, context_of(context));
}

}  // namespace

void bind_kv_cache(nb::module_& module) {
  module.attr("default_page_size") = KVCache::kDefaultPageSize;
  nb::class_<KVCache>(module, "KVCache")
      .def(nb::init<int64_t, std::optional<Mask>, int64_t, int64_t>())
      .def("append", &append)
      .def("attend", &attend, ReleaseGil())
      .def("add", &KVCache::add)
      .def("reorder", [](KVCache& cache, const PerSample& samples) { cache.reorder(samples); })
      .def("truncate", &KVCache::truncate)
      .def("accept", [](KVCache& cache, const std::vector<PerSample>& rows,
                        const Context& context) { cache.accept(rows, context_of(context)); })
      .def("reserve",
           [](KVCache& cache, int64_t tokens, const Context& context) {
             return cache.reserve(tokens, context_of(context));
           })
      .def("read", &read, ReleaseGil())
      .def("sizes", &sizes)
      .def("serialise", &serialise)
      .def_static("deserialise", &deserialise)
      .def_prop_ro("lengths", &KVCache::lengths)
      .def_prop_ro("capacity", &KVCache::capacity)
      .def_prop_ro("nbytes", &KVCache::nbytes)
      .def_prop_ro("layers", &KVCache::layers);
}

}  // namespace maskfuse::python
