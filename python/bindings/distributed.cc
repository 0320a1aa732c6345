#include "maskfuse/distributed.h"

#include <nanobind/ndarray.h>
#include <nanobind/stl/vector.h>

#include "bindings.h"
#include "gil.h"
#include "sizes.h"

namespace maskfuse::python {
namespace {

namespace nb = nanobind;
using namespace distributed;

/// A property that shows the list as a NumPy array, which keeps its owner alive.
template <class Owner>
auto as_array(std::vector<int32_t> Owner::* list) {
  return [list](const Owner& owner) {
    return nb::ndarray<nb::numpy, const int32_t>((owner.*list).data(), {(owner.*list).size()});
  };
}

}  // namespace

void bind_distributed(nb::module_& module) {
  nb::class_<Chunk>(module, "Chunk").def_ro("begin", &Chunk::begin).def_ro("end", &Chunk::end);
  nb::class_<RankLoad>(module, "RankLoad")
      .def_ro("pairs", &RankLoad::pairs)
      .def_ro("sent", &RankLoad::sent)
      .def_ro("received", &RankLoad::received);
  nb::class_<Stage>(module, "Stage")
      .def_prop_ro("sent", as_array(&Stage::sent))
      .def_prop_ro("received", as_array(&Stage::received))
      .def_ro("sent_counts", &Stage::sent_counts)
      .def_ro("received_counts", &Stage::received_counts);
  nb::class_<Piece>(module, "Piece")
      .def_ro("queries", &Piece::queries)
      .def_ro("keys", &Piece::keys);
  nb::class_<Route>(module, "Route")
      .def_prop_ro("askers", as_array(&Route::askers))
      .def_ro("stages", &Route::stages)
      .def_ro("pieces", &Route::pieces);
  nb::class_<Deal>(module, "Deal")
      .def("__init__",
           [](Deal* deal, const Mask& mask, const Sizes& shape, int64_t ranks) {
             const WithoutGil released;
             new (deal) Deal(mask, shape_of(shape), ranks);
           })
      .def_prop_ro("loads", &Deal::loads)
      .def("chunks", &Deal::chunks)
      .def(
          "route",
          [](const Deal& deal, const Mask& mask, const Sizes& shape, int64_t rank) {
            return deal.route(mask, shape_of(shape), rank);
          },
          ReleaseGil());
}

}  // namespace maskfuse::python
