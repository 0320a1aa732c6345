// Input past these limits is refused with an Error.
#pragma once

#include <cstdint>

namespace maskfuse {

inline constexpr int64_t kMaxLength = int64_t{1} << 27;     ///< Queries or keys in a sample.
inline constexpr int64_t kMaxHeadSize = 1024;               ///< Channels of q, k or v.
inline constexpr int64_t kMaxMaskDepth = 256;               ///< Nesting; `a | b | c` is one level.
inline constexpr int64_t kMaxMaskTerms = 16384;             ///< Constructors in one expression.
inline constexpr int64_t kMaxPlanBytes = int64_t{1} << 32;  ///< Memory of one plan.

}  // namespace maskfuse
