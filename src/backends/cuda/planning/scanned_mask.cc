// The mask of an array that was scanned on a device.
#include "backends/cuda/planning/scanned_mask.h"

#include <mutex>

#include "backends/cuda/runtime/pool.h"
#include "core/checks.h"
#include "core/text.h"
#include "mask/arguments.h"
#include "mask/kinds/dense.h"

namespace maskfuse::cuda {
namespace {

constexpr std::string_view kCall = "from_dense";

class ScannedMask final : public Rule {
 public:
  ScannedMask(const Session& session, const Extents& given, Scan scan, std::string text)
      : Rule(dense_traits(given, scan.shape)),
        given_(given),
        scan_(std::move(scan)),
        text_(std::move(text)) {
    if (scan_.queue.capturing) return;
    check(cudaEventCreateWithFlags(&scanned_, cudaEventDisableTiming), "creating an event");
    check(cudaEventRecord(scanned_, session.stream()), "recording an event");
  }

  ~ScannedMask() override {
    if (scanned_ != nullptr) cudaEventDestroy(scanned_);
  }

  const Scan& scan() const { return scan_; }

  void emit(const Slab& slab, RowList& out) const override { on_host().emit(slab, out); }
  void write(Writer& out) const override { on_host().write(out); }
  std::string repr() const override { return text_; }

 private:
  const Rule& on_host() const {
    std::call_once(copied_, [&] { on_host_ = copy_to_host(); });
    return on_host_.rule();
  }

  Mask copy_to_host() const {
    if (scan_.queue.capturing) {
      fail(kCall, ": an array that is scanned while a CUDA graph is captured has no values yet, ",
           "so it serves only captured attention, alone or under &, | and ~");
    }
    const int64_t words = Scan::words_per_row(scan_.shape[3]);
    const int64_t rows = scan_.shape[0] * scan_.shape[1] * scan_.shape[2];
    std::vector<Word> bits(rows * words);
    if (!bits.empty()) download(bits);

    Table table;
    table.key_only = scan_.shape[2] == 1;
    for (int64_t row = 0; row < rows; ++row) {
      table.rows.add_bits(std::span(bits).subspan(row * words, words), table.pool, table.key_only);
      table.rows.end_row();
    }
    return dense_mask(given_, {scan_.shape, std::move(table)}, text_);
  }

  void download(std::span<Word> bits) const {
    const BesideCapture beside_capture;
    const Context context{.stream = cudaStreamPerThread};
    const Session session({scan_.queue.device}, context);
    check(cudaEventSynchronize(scanned_), "waiting for a mask");
    check(cudaMemcpyAsync(bits.data(), scan_.plan.pool, bits.size_bytes(), cudaMemcpyDeviceToHost,
                          session.stream()),
          "copying a mask to the host");
    check(cudaStreamSynchronize(session.stream()), "copying a mask to the host");
  }

  Extents given_;
  Scan scan_;
  std::string text_;
  cudaEvent_t scanned_ = nullptr;
  mutable std::once_flag copied_;
  mutable Mask on_host_;
};

template <class ScanRows>
Mask scanned(std::string_view call, const ConstView& array, const Context& context,
             const ScanRows& scan) {
  const ConstView axes = mask_axes(call, "array", array, array.device);
  Session session(array.device, context);
  return make_mask<ScannedMask>(session, axes.shape, scan(session, without_repeats(axes, 3)),
                                concat(call, "(", array_text(array), ")"));
}

}  // namespace

Mask scan(const ConstView& array, const Context& context) {
  Argument(kCall, "array", array).has_dtype(DType::kBool);
  return array.device.is_host() ? from_dense(array) : scanned(kCall, array, context, scan_rows);
}

Mask scan_bias(const ConstView& array, const std::optional<ConstView>& gap,
               const Context& context) {
  constexpr std::string_view kBiasCall = "from_bias";
  Argument(kBiasCall, "array", array).is_floating();
  if (array.device.is_host()) return from_bias(array).mask;
  if (gap) Argument(kBiasCall, "gap", *gap).has_shape({1}, "[1]").is_floating().is_on(array.device);
  return scanned(kBiasCall, array, context, [&](Session& session, const ConstView& axes) {
    return scan_bias_rows(session, axes, gap.value_or(ConstView()));
  });
}

Mask mask_of(const Session& session, Scan scan) {
  const Extents shape = scan.shape;
  return make_mask<ScannedMask>(session, shape, std::move(scan), "<a mask on the device>");
}

const Scan* scan_in(const Rule& rule) {
  const auto* const mask = dynamic_cast<const ScannedMask*>(&rule);
  return mask != nullptr ? &mask->scan() : nullptr;
}

}  // namespace maskfuse::cuda
