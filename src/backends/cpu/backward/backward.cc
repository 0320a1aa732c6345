// The backward pass. Each thread takes whole K/V heads, and when there are none left, helps others.
#include <numeric>
#include <thread>

#include "backends/cpu/backward/bias_gradient.h"
#include "backends/cpu/backward/head_order.h"
#include "backends/cpu/backward/head_worker.h"
#include "backends/cpu/cpu.h"
#include "core/elements.h"
#include "core/threads.h"

namespace maskfuse::cpu {
namespace {

template <class Real>
class Backward {
 public:
  explicit Backward(const BackwardCall<Real>& call) : call_(call) {}

  void run() {
    if (gradients_.d_sinks) sink_terms_.resize(problem_.batch * problem_.heads * problem_.queries);
    share_tasks(heads_.sharing(), [&](Tasks& tasks) { work(tasks); });
    if (gradients_.d_bias) write_bias_gradient(call_);
    if (gradients_.d_sinks) sum_sinks();
  }

 private:
  void work(Tasks& tasks) {
    HeadWorker<Real> worker(call_, tasks, gradients_.d_sinks ? sink_terms_.data() : nullptr);
    std::optional<Head<Real>> own;
    while (const auto rank = tasks.next()) {
      if (!own) own.emplace(call_);
      worker.start(*own, heads_.first_block(*rank));
      std::optional<Board::Offer> offer;
      if (heads_.are_shared()) offer.emplace(board_, *own, heads_.block_cost(*rank));
      worker.run(*own,
                 tasks.holds_next() ? std::optional(heads_.first_block(*rank + 1)) : std::nullopt);
    }
    while (heads_.are_shared() && tasks.go_on()) {
      const bool are_all_offered = board_.offers() == heads_.size();
      if (const Board::Help help(board_); help.relay != nullptr) {
        worker.run(static_cast<Head<Real>&>(*help.relay), std::nullopt);
      } else if (are_all_offered) {
        return;
      }
      std::this_thread::yield();
    }
  }

  void sum_sinks() const {
    for (int64_t head = 0; head < problem_.heads; ++head) {
      double sum = 0;
      for (int64_t sample = 0; sample < problem_.batch; ++sample) {
        const Real* terms = &sink_terms_[(sample * problem_.heads + head) * problem_.queries];
        sum = std::accumulate(terms, terms + problem_.queries, sum);
      }
      put(sum, *gradients_.d_sinks, head);
    }
  }

  const BackwardCall<Real>& call_;
  const Problem& problem_ = call_.problem;
  const Gradients& gradients_ = call_.gradients;
  HeadOrder heads_{problem_, call_.partition};
  Board board_;
  std::vector<Real> sink_terms_;
};

}  // namespace

void backward(const Problem& problem, const Upstream& upstream, const Gradients& gradients) {
  if (!problem.q.empty()) {
    return with_real(problem.q.dtype, [&]<class Real>(Real) {
      Backward<Real>({problem, upstream, gradients}).run();
    });
  }
  for (const auto& gradient :
       {{gradients.d_k}, {gradients.d_v}, gradients.d_bias, gradients.d_sinks}) {
    if (gradient) fill_zero(*gradient);
  }
}

}  // namespace maskfuse::cpu
