#pragma once

namespace maskfuse {

/// Whether this process is a copy of another, made by `fork` before or after the library loaded.
bool is_forked_child();

}  // namespace maskfuse
