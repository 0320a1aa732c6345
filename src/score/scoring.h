// The options on a score, in the one form that every back end reads, on the host or a device.
#pragma once

#include <cmath>

#include "core/portable.h"
#include "maskfuse/view.h"
#include "score/dropout.h"

namespace maskfuse {

template <class Real>
struct Score {
  Real value;  ///< −inf where the pair is hidden.
  Real slope;  ///< d value / d (q·k)
};

/// A call's `Options`, checked and with their defaults. An array that was not given has null data.
struct Scoring {
  double scale = 1.0;
  double softcap = 0.0;  ///< 0 for none.
  ConstView bias;        ///< Four axes, with stride 0 on those that broadcast.
  ConstView sinks;
  ConstView alibi;
  Dropout dropout;

  MASKFUSE_PORTABLE bool has_softcap() const { return softcap != 0; }
  MASKFUSE_PORTABLE bool has_bias() const { return bias.data != nullptr; }
  MASKFUSE_PORTABLE bool has_sinks() const { return sinks.data != nullptr; }
  MASKFUSE_PORTABLE bool has_alibi() const { return alibi.data != nullptr; }

  /// Whether a score is just scale · q·k.
  MASKFUSE_PORTABLE bool only_scales() const {
    return !(has_softcap() || has_bias() || has_alibi());
  }

  /// The formula, for one pair. `added` is its bias, and `penalty` is alibi[h] · |p − j|.
  template <class Real>
  MASKFUSE_PORTABLE Score<Real> score(Real dot, Real added, Real penalty) const {
    if (added == -INFINITY) return {added, 0};
    Score<Real> result = {static_cast<Real>(scale) * dot, static_cast<Real>(scale)};
    if (has_softcap()) {
      const auto cap = static_cast<Real>(softcap);
      const Real squashed = std::tanh(result.value / cap);
      result = {cap * squashed, result.slope * (1 - squashed * squashed)};
    }
    result.value = result.value + added - penalty;
    return result;
  }
};

}  // namespace maskfuse
