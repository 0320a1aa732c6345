// Masks: immutable rules that say which keys each query may see. True is visible.
//
// Key j has slot j in the arrays, and query i stands at slot i + offset, where the offset is Lk −
// Lq unless `at` sets it. A token's position is its slot, unless `tree`, `select` or packed queries
// give it another. Below, p is the query's position. Constructors copy what they need.
#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "maskfuse/view.h"

namespace maskfuse {

class Rule;

/// One number for each sample. A single number serves every sample.
using PerSample = std::vector<int64_t>;

/// The sizes of an attention call, as far as a mask cares.
struct MaskShape {
  int64_t batch = 1;
  int64_t heads = 1;
  int64_t queries = 0;
  int64_t keys = 0;
};

/// What a mask's own arguments say about the calls that it fits.
struct MaskExtents {
  int64_t batch = 1;  ///< 1 fits any batch.
  int64_t heads = 1;  ///< 1 fits any number of heads.
  std::optional<int64_t> queries;
  std::optional<int64_t> keys;
  bool by_sample = false;  ///< Whether samples may differ.
  bool by_head = false;
  bool by_query = false;
  bool is_live = false;  ///< It holds a function, which is read at each call.

  // Sizes to draw it at: those that its arguments fill, and one at which its pattern shows.
  int64_t filled_queries = 0;
  int64_t filled_keys = 0;
  int64_t telling_keys = 0;
};

/// Cheap to copy, and safe to share between threads. It remembers its recent plans.
class Mask {
 public:
  /// Hides nothing.
  Mask();
  explicit Mask(std::shared_ptr<const Rule> rule) : rule_(std::move(rule)) {}

  /// Puts query i at position i + offset, wherever no inner `at` has placed it.
  Mask at(int64_t offset) const;
  Mask at(PerSample offsets) const;

  /// In any order. None stands for all.
  using Indices = std::optional<std::span<const int64_t>>;

  /// The mask for some rows and keys of a q_len × k_len whole. They keep their positions, and alibi
  /// and dropout act as in the whole.
  Mask select(int64_t q_len, int64_t k_len, Indices queries = {}, Indices keys = {}) const;

  /// For calls of one shape, with its functions read now. Give it to forward and then to backward.
  Mask frozen(const MaskShape& shape) const;

  /// The same mask, whose `repr` is `text`.
  Mask named(std::string_view text) const;

  const MaskExtents& extents() const;
  std::string repr() const;

  /// Bytes for `deserialise`, in this or any later version. They leave out its functions.
  std::string serialise() const;

  /// Writes the mask out into `out`, a bool array [B, H, Lq, Lk].
  void dense(const View& out) const;

  /// Writes the visible share of each cell of a grid laid over the mask into `out`, a float32 array
  /// [B, H, ceil(Lq / cell_queries), ceil(Lk / cell_keys)]. It never builds the dense array.
  void density(const MaskShape& shape, int64_t cell_queries, int64_t cell_keys,
               const View& out) const;

  /// Writes tiles of the mask into `out`, a bool array [N, rows, keys]. `corners` is [N, 4]: each
  /// tile's sample, head, first query and first key. Pairs past the mask's edge are false.
  void tiles(const MaskShape& shape, const ConstView& corners, const View& out) const;

  /// The number of visible pairs, over all samples and heads.
  int64_t count(const MaskShape& shape) const;

  /// Plans ahead of the first attention call of this shape, and gives the plan's size in bytes.
  int64_t plan(const MaskShape& shape) const;

  const Rule& rule() const { return *rule_; }

 private:
  std::shared_ptr<const Rule> rule_;
};

Mask operator&(const Mask& left, const Mask& right);
Mask operator|(const Mask& left, const Mask& right);
Mask operator~(const Mask& mask);

/// The textbook decoder mask: `causal()`, for Lq = Lk = size only.
Mask subsequent_mask(int64_t size);

/// The textbook padding mask: tokens[b, j] != pad_id, for integer tokens [B, Lk].
Mask padding_mask(const ConstView& tokens, int64_t pad_id = 0);

/// j <= p, or j < p if strict.
Mask causal(bool strict = false);

/// j = p + t · dilation, for t from −left to right.
Mask window(int64_t left, int64_t right = 0, int64_t dilation = 1);

/// Coordinate x sees `size` of the coordinates that share x % dilation: those around it, moved to
/// lie on the axis, or if `causal` those up to it.
struct GridAxis {
  int64_t length = 1;
  int64_t size = 1;
  int64_t dilation = 1;
  bool causal = false;
};

/// Tokens lie row-major on a grid of 1 to 3 axes, and j is near p on every axis.
Mask neighborhood(std::vector<GridAxis> axes);

/// j and p lie in the same chunk of `size` positions.
Mask chunks(int64_t size);

/// j < lengths[b].
Mask prefix(PerSample lengths);

/// The side on which the padding lies.
enum class Side : uint8_t { kRight, kLeft };

/// Whether the rows at padded positions are emptied too.
enum class PaddedQueries : uint8_t { kAttend, kEmpty };

/// j is among the first lengths[b] keys, or the last for Side::kLeft.
Mask padding(PerSample lengths, Side side = Side::kRight,
             PaddedQueries queries = PaddedQueries::kAttend);

/// keep[b, j], for a bool or 0/1 array [B, Lk].
Mask padding(const ConstView& keep, Side side = Side::kRight,
             PaddedQueries queries = PaddedQueries::kAttend);

/// For cross-attention: empties the rows of padded queries, by their own lengths or keep [B, Lq].
Mask query_padding(PerSample lengths, Side side = Side::kRight);
Mask query_padding(const ConstView& keep);

/// p and j lie in one document of a packed row. `ids` is [B, Lk]; a negative id is in no document.
Mask documents(const ConstView& ids);

/// As `documents`, from each sample's document lengths, in order.
Mask documents_from_lengths(const std::vector<std::vector<int64_t>>& lengths);

/// As `documents`, from each sample's running totals of lengths, which start at 0.
Mask documents_from_cu_seqlens(const std::vector<std::vector<int64_t>>& cu_seqlens);

/// For queries that are packed apart from the keys. A document's queries stand at its last keys.
Mask documents_from_lengths(const std::vector<std::vector<int64_t>>& lengths,
                            const std::vector<std::vector<int64_t>>& query_lengths);
Mask documents_from_cu_seqlens(const std::vector<std::vector<int64_t>>& cu_seqlens,
                               const std::vector<std::vector<int64_t>>& query_cu_seqlens);

/// As `documents`. One starts wherever a position in [B, Lk] is not the one before it plus 1.
Mask documents_from_position_ids(const ConstView& position_ids);

/// The last N keys are drafts, which see the keys before the drafts, themselves and their
/// ancestors. Earlier rows are causal. `parents` is [B, N], each −1 or an earlier draft's index.
/// A draft's position is the first draft's slot plus its depth.
Mask tree(const ConstView& parents);

/// layout[p / size, j / size]. The layout's axes are those of `from_dense`.
Mask blocks(const ConstView& layout, int64_t size);

/// One mask for each query head.
Mask per_head(const std::vector<Mask>& masks);

/// A bool or 0/1 array [Q, K], [B, Q, K] or [B, H, Q, K]. Axes of size 1 broadcast.
Mask from_dense(const ConstView& array);

/// As `from_dense`, for an array in which 0 is visible and −1e4 or less (as its type rounds) hides.
Mask from_additive(const ConstView& array);

struct BiasMask {
  Mask mask;
  bool needs_bias;  ///< If so, the mask may show pairs that only `Options::bias` then hides.
  double gap;  ///< Each fill that it hides lies at least this far below its row's largest entry.
};

/// The work to skip under an array that is added to the scores, in which only −inf hides. One that
/// holds nothing but 0 and −inf is replaced by its mask.
///
/// With `hide_fills`, so does −1e4 or less in a row that holds something larger. That changes no
/// result if the array is the call's only mask, and its scores span far less than `gap`.
BiasMask from_bias(const ConstView& array, bool hide_fills = false);

/// visible(b, h, p, j), which is read at each call.
Mask from_function(std::function<bool(int64_t, int64_t, int64_t, int64_t)> visible);

/// A function that answers for a slab of rows at once.
struct SlabFunction {
  /// Fills `out`, a contiguous bool array [rows, Lk] whose first row stands at `position`.
  std::function<void(int64_t sample, int64_t head, int64_t position, const View& out)> fill;
  std::string name = "f";
  bool by_sample = true;
  bool by_head = true;
};

Mask from_function(SlabFunction function);

/// The function's answers for one shape, taken now. Like `from_dense`'s mask, it is a plain value.
Mask from_function(SlabFunction function, const MaskShape& shape);

/// The mask that `serialise` wrote, given the functions that it held, from left to right.
Mask deserialise(std::string_view bytes, std::span<const SlabFunction> functions = {});

}  // namespace maskfuse
