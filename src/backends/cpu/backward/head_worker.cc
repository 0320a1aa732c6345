#include "backends/cpu/backward/head_worker.h"

namespace maskfuse::cpu {

template <class Real>
HeadWorker<Real>::HeadWorker(const BackwardCall<Real>& call, Tasks& tasks, Real* sink_terms)
    : call_(call),
      tasks_(tasks),
      sink_terms_(sink_terms),
      differentiator_(call),
      key_terms_(call.problem, call.kernels),
      tiler_(call.problem, *call.store) {}

template <class Real>
void HeadWorker<Real>::start(Head<Real>& head, int64_t first_block) const {
  const Block first = call_.partition[first_block];
  head.restart();
  head.sums.start(first.sample, first.kv_head);
  head.first_block = first_block;
}

template <class Real>
void HeadWorker<Real>::run(Head<Real>& head, std::optional<int64_t> next_block) {
  const int64_t blocks = call_.partition.per_kv_head();
  while (tasks_.go_on()) {
    const std::optional<int64_t> step = head.take();
    if (!step) return;
    if (*step >= blocks) {
      head.finish(*step);  // It adds nothing.
      const int64_t first = (*step - blocks) * Head<Real>::kKeysToWrite;
      const Range keys = {
          static_cast<int32_t>(first),
          static_cast<int32_t>(std::min(first + Head<Real>::kKeysToWrite, call_.problem.keys))};
      head.wait_until_clear(*step, keys.end);
      head.sums.write(keys);
      continue;
    }
    try {
      differentiate(head, *step, *step + 1 < blocks ? head.first_block + *step + 1 : next_block);
    } catch (...) {
      head.finish(*step);  // Or the later steps would wait for ever.
      throw;
    }
  }
}

template <class Real>
void HeadWorker<Real>::differentiate(Head<Real>& head, int64_t step,
                                     std::optional<int64_t> next_block) {
  const int64_t block = head.first_block + step;
  const Visit visit = ahead_ == block ? visit_ahead_ : tiler_.visit(call_.partition[block]);
  key_terms_.start(head.sums, head, step, *visit.tiles);
  ahead_ = head.has_helpers() ? std::nullopt : next_block;
  if (ahead_) visit_ahead_ = tiler_.visit(call_.partition[*ahead_]);
  differentiator_.start(visit);
  prefetch(visit.block, step + 1 == call_.partition.per_kv_head());
  differentiator_.run({&key_terms_, sink_terms_});
  key_terms_.flush();
}

/// This block's results and the next one's first inputs, the most urgent last.
template <class Real>
void HeadWorker<Real>::prefetch(const Block& block, bool ends_head) {
  Scorer<Real>& scorer = differentiator_.scorer();
  const Gradients& gradients = call_.gradients;
  if (ends_head) {
    const int64_t keys = std::min<int64_t>(call_.problem.keys, 2 * kTileKeys);
    for (const View* array : {&gradients.d_v, &gradients.d_k})
      scorer.prefetcher().push(rows_of(*array, block.sample, block.kv_head, 0, keys));
  }
  if (ahead_)
    scorer.prefetch(visit_ahead_, {&call_.upstream.out, &call_.upstream.d_out, &call_.problem.q});
  scorer.prefetcher().push(gradients.d_q, block);
}

template class HeadWorker<float>;
template class HeadWorker<double>;

}  // namespace maskfuse::cpu
