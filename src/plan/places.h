#pragma once

#include <memory>
#include <string_view>
#include <vector>

#include "core/memo.h"
#include "layout/places.h"
#include "maskfuse/mask.h"

namespace maskfuse {

/// Where a mask puts the tokens of a call, for the options that ask.
class Places {
 public:
  struct Wanted {
    bool positions;  ///< For alibi.
    bool wholes;     ///< For dropout.
  };

  /// Remembered with the mask. Refuses one whose parts disagree on what is wanted.
  static std::shared_ptr<const Places> of(std::string_view call, const Mask& mask,
                                          const MaskShape& shape, Wanted wanted);

  const PlacesView& view() const { return view_; }

  /// Where back ends keep what they derive, such as the tables' copy on a device.
  const Memo& derived() const { return *derived_; }

 private:
  Places(std::string_view call, const Mask& mask, const MaskShape& shape, Wanted wanted);

  std::vector<std::vector<int32_t>> tables_;
  PlacesView view_;
  std::unique_ptr<Memo> derived_ = std::make_unique<Memo>();
};

}  // namespace maskfuse
