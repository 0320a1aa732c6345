// The checks on a call's `KeyLayout`.
#pragma once

#include <string_view>

#include "plan/problem.h"

namespace maskfuse {

/// Sets the problem's `store` and `keys`, once it has q, k and v.
void take_layout(std::string_view call, const KeyLayout& layout, Problem& problem);

/// Refuses a table on the host that puts a visible key outside k and v.
void check_visible_keys_are_held(std::string_view call, const Problem& problem);

}  // namespace maskfuse
