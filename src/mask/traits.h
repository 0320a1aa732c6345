#pragma once

#include <string_view>
#include <vector>

#include "maskfuse/mask.h"

namespace maskfuse {

/// What can be said of a mask before the shape of a call is known.
struct Traits : MaskExtents {
  bool uses_default_offset = false;  ///< It asks where a query stands, and no `at` has said.
  bool reads_slots = false;          ///< Likewise, and it means the query's own slot.
  bool reads_positions = false;
  bool may_pad_right = false;
  bool places = false;          ///< Some part of it says where tokens stand: see `Rule::place`.
  bool places_queries = false;  ///< That takes the place of the default offset.
  bool selects = false;
  std::vector<PerSample> offsets;  ///< Distinct `at` offsets in force; two stand for any more.
  std::vector<GridAxis> grid;      ///< On which near queries see alike. A length of 0 is any.
  int64_t depth = 1;
  int64_t terms = 1;

  /// For a rule that asks where a query stands.
  Traits& by_place() {
    by_query = uses_default_offset = true;
    return *this;
  }

  /// For one that looks up the query's own slot.
  Traits& by_slot() {
    reads_slots = true;
    return by_place();
  }

  /// For a rule that has an argument for each of `samples` samples.
  Traits& per_sample(int64_t samples) {
    batch = samples;
    by_sample = samples != 1;
    return *this;
  }

  Traits& with_keys(int64_t count) {
    keys = count;
    return *this;
  }

  /// For a rule whose pattern shows once it has come `times` over, each time in `size` keys.
  Traits& with_pattern(int64_t size, int64_t times);

  /// Takes in an operand's traits, refusing sizes that disagree.
  void include(std::string_view call, const Traits& operand);

  /// Those of a rule whose one operand is `operand`.
  static Traits over(const Mask& operand);

  /// Whether the queries could be the last slots or the last real tokens.
  bool is_ambiguous(int64_t q_len, int64_t k_len) const {
    return may_pad_right && !places_queries && q_len != k_len && q_len != 0 && k_len != 0;
  }
};

/// Refuses a shape that does not fit the mask.
void check_fits(std::string_view call, const Mask& mask, const MaskShape& shape);

/// Refuses a shape for which `Traits::is_ambiguous` holds.
void check_unambiguous(std::string_view call, const Traits& traits, const MaskShape& shape);

}  // namespace maskfuse
