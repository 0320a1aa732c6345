#pragma once

#include <nanobind/nanobind.h>

namespace maskfuse::python {

void bind_masks(nanobind::module_& module);
void bind_pack(nanobind::module_& module);
void bind_attention(nanobind::module_& module);
void bind_explain(nanobind::module_& module);
void bind_kv_cache(nanobind::module_& module);
void bind_distributed(nanobind::module_& module);

}  // namespace maskfuse::python
