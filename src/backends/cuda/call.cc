#include "backends/cuda/call.h"

#include "backends/cuda/runtime/resident.h"

namespace maskfuse::cuda {
namespace {

void pack(Numbering& numbering, Parcel& parcel) {
  if (numbering.table == nullptr) return;
  const int64_t length = numbering.sample_stride != 0 ? numbering.sample_stride : numbering.size;
  const int64_t padded = round_up<int64_t>(length, kPlacesTile) + kPlacesTile;
  std::vector<int32_t> table(numbering.size / length * padded);
  for (int64_t sample = 0; sample < numbering.size / length; ++sample) {
    std::copy_n(numbering.table + sample * length, length, &table[sample * padded]);
  }
  if (numbering.sample_stride != 0) numbering.sample_stride = padded;
  numbering.size = std::ssize(table);
  parcel.add(numbering.table, table);
}

PlacesView upload(Session& session, const Places& places) {
  return resident<PlacesView>(session, places.derived(), {}, [&](PlacesView& view, Parcel& parcel) {
    view = places.view();
    for (Numbering* numbering :
         {&view.query_positions, &view.key_positions, &view.whole_queries, &view.whole_keys}) {
      pack(*numbering, parcel);
    }
  });
}

}  // namespace

Call Call::of(Session& session, const Problem& problem) {
  return {.q = problem.q,
          .k = problem.k,
          .v = problem.v,
          .store = problem.store,
          .heads = static_cast<int32_t>(problem.heads),
          .group = static_cast<int32_t>(problem.group()),
          .queries = static_cast<int32_t>(problem.queries),
          .keys = static_cast<int32_t>(problem.keys),
          .scoring = problem.scoring,
          .places = problem.places ? upload(session, *problem.places) : PlacesView(),
          .seed_offset = session.context().seed_offset};
}

}  // namespace maskfuse::cuda
