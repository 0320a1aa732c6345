// A mask's shape, as Python passes it.
#pragma once

#include <nanobind/stl/array.h>

#include "maskfuse/mask.h"

namespace maskfuse::python {

using Sizes = std::array<int64_t, 4>;

inline MaskShape shape_of(const Sizes& sizes) { return {sizes[0], sizes[1], sizes[2], sizes[3]}; }

}  // namespace maskfuse::python
