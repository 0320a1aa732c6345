// Advice to the system on the pages of results.
#pragma once

#include <sys/mman.h>

#include <cstdint>

#include "maskfuse/view.h"

namespace maskfuse::python {

/// Asks Linux to back a large, new, dense result with huge pages, as NumPy does and PyTorch does
/// not. Under a sparse mask, faulting it in 4 KiB at a time takes as long as the attention.
inline View with_huge_pages(const View& result) {
#ifdef MADV_HUGEPAGE
  constexpr uintptr_t kHugePage = uintptr_t{1} << 21;
  const auto [batch, heads, rows, columns] = result.shape;
  const auto start = reinterpret_cast<uintptr_t>(result.data);
  const uintptr_t first = (start + kHugePage - 1) & -kHugePage;
  const uintptr_t end =
      (start + batch * heads * rows * columns * size_of(result.dtype)) & -kHugePage;
  if (result.device.is_host() && first < end)
    madvise(reinterpret_cast<void*>(first), end - first, MADV_HUGEPAGE);
#endif
  return result;
}

}  // namespace maskfuse::python
