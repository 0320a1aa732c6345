#include "maskfuse/kv_cache.h"

#include <nanobind/stl/array.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/tuple.h>
#include <nanobind/stl/vector.h>

#include "arrays.h"
#include "bindings.h"
#include "gil.h"

namespace maskfuse::python {
namespace {

/// What the change moves from the old arrays, or else what it adds from the appended ones.
std::span<const TokenRun> runs_of(const CacheIndex& index, bool moved) {
  const auto& moves = index.moved();
  if (!moved) return index.added();
  return moves ? *moves : std::span<const TokenRun>();
}

CacheIndex appended(const CacheIndex& index, const Input& k, const Input& v,
                    const std::optional<PerSample>& lengths, bool left) {
  const std::array arrays = {view_of("KVCache.append", "k", k), view_of("KVCache.append", "v", v)};
  return index.appended(arrays[0], arrays[1], lengths, left ? Side::kLeft : Side::kRight);
}

std::vector<std::array<int64_t, 4>> listed_runs(const CacheIndex& index, bool moved) {
  std::vector<std::array<int64_t, 4>> rows;
  for (const TokenRun& run : runs_of(index, moved)) {
    rows.push_back({run.sample, run.from, run.to, run.count});
  }
  return rows;
}

void copy(const CacheIndex& index, bool moved, const Input& k, const Input& v, const Output& keys,
          const Output& values) {
  copy_tokens(view_of("KVCache", "k", k), view_of("KVCache", "v", v),
              view_of("KVCache", "keys", keys), view_of("KVCache", "values", values),
              runs_of(index, moved));
}

std::tuple<int64_t, bool, PerSample> newest(const CacheIndex& index) {
  const CacheIndex::Rows& rows = index.newest();
  return {rows.width, rows.side == Side::kLeft, rows.counts};
}

}  // namespace

void bind_kv_cache(nb::module_& module) {
  nb::class_<CacheIndex>(module, "CacheIndex")
      .def(nb::init<int64_t>())
      .def("appended", &appended)
      .def("reordered",
           [](const CacheIndex& index, const PerSample& order) { return index.reordered(order); })
      .def("truncated", &CacheIndex::truncated)
      .def("mask", &CacheIndex::mask)
      .def("runs", &listed_runs)
      .def("copy", &copy, ReleaseGil())
      .def_prop_ro("moves", [](const CacheIndex& index) { return index.moved().has_value(); })
      .def_prop_ro("newest", &newest)
      .def_prop_ro("lengths", &CacheIndex::lengths)
      .def_prop_ro("longest", &CacheIndex::longest)
      .def_prop_ro("capacity", &CacheIndex::capacity);
}

}  // namespace maskfuse::python
