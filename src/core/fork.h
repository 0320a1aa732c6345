#pragma once

namespace maskfuse {

/// Greater in a child than in the process that forked it.
int fork_depth();

/// Whether this process is a copy of another, made by `fork` before or after the library loaded.
inline bool is_forked_child() { return fork_depth() > 0; }

}  // namespace maskfuse
