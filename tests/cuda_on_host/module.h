#pragma once

#include <nanobind/nanobind.h>

#include "maskfuse/view.h"

namespace maskfuse {

View on_device(nanobind::handle tensor);

void bind_cache(nanobind::module_& module);

}  // namespace maskfuse
