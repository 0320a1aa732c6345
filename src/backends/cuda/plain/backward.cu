// Each gradient has thread blocks of its own, which work the tiles out again. So nothing is added
// up between blocks.
#include "backends/cuda/plain/plain.h"
#include "backends/cuda/plain/softmax.cuh"
#include "backends/cuda/planning/scheduler.h"

namespace maskfuse::cuda::plain {
namespace {

struct Backward {
  Call call;
  Schedule schedule;
  ConstView d_out;
  RowTerms terms;
  View softmaxes;  ///< [B, H, Lq, 2]: a probability is exp(score − the first) · the second.
};

/// Fills in `softmaxes` for one block of queries.
template <class Real>
__global__ void __launch_bounds__(kThreads)
    find_peaks(const __grid_constant__ Backward backward, TaskGrid grid,
               const __grid_constant__ ConstView lses) {
  __shared__ Shared<Real> shared;
  const Call& call = backward.call;
  const TileIndex strip = strip_of(call, grid[blockIdx.x]);
  const Inputs own_lses = strip.queries_of(lses);
  const auto is_large = [&](int row) {
    return is_too_large(own_lses.read<Real>(row, 0), call.q.dtype);
  };
  Softmax<Real> softmax;
  if (__any_sync(kWholeWarp, is_large(lane()) || is_large(kWarpSize + lane()))) {
    softmax = softmax_of(shared, call, backward.schedule, strip);
  }
  if (patch_column() != 0) return;

  const Results softmaxes = {backward.softmaxes, strip.sample, strip.head, strip.query_block};
#pragma unroll
  for (int r = 0; r < kPatch; ++r) {
    const int row = patch_row() + r;
    const Normaliser<Real> normaliser = softmax.finish(call, strip.head, r);
    const Real given = own_lses.read<Real>(row, 0);
    const bool is_near =
        backward.terms.scores_differ && given - normaliser.lse <= abs(given) / 8192;
    const bool large = is_large(row) && (is_near || normaliser.matches(given));
    softmaxes.write(large ? softmax.peak[r] : given, row, 0);
    softmaxes.write(large ? normaliser.factor : 1, row, 1);
    if (!large) continue;
    put(normaliser.sink_share, backward.terms.sink_shares, strip.sample, strip.head,
        strip.query(r));
  }
}

enum class Input : uint8_t { kQueries, kKeys, kValues, kBias };

/// What each pair of a tile adds to an input's gradient, for each unit of the other factor.
template <class Real>
__device__ Patch<Real> pair_gradients(Shared<Real>& shared, const Backward& backward,
                                      const TileIndex& tile, Input input) {
  const Call& call = backward.call;
  Patch<Real> result;
  if (input != Input::kValues) {
    result = dot(shared, tile.queries_of(backward.d_out), tile.keys_of(call.v, call));
  }
  const Scores<Real> scores(shared, call, backward.schedule.plan, tile);
  const Gains<Real> gains(call, tile);
#pragma unroll
  for (int r = 0; r < kPatch; ++r) {
    const int32_t query = min(tile.query(r), call.queries - 1);
    const Real* const softmax = address_of<Real>(backward.softmaxes, tile.sample, tile.head, query);
    const Real baseline =
        *address_of<const Real>(backward.terms.baselines, tile.sample, tile.head, query);
#pragma unroll
    for (int c = 0; c < kPatch; ++c) {
      Real factor = gains(r, c);
      if (input != Input::kValues) factor = factor * result.at[r][c] - baseline;
      if (input == Input::kQueries || input == Input::kKeys) factor *= scores.at[r][c].slope;
      const Real probability = exp(scores.at[r][c].value - softmax[0]) * softmax[1];
      result.at[r][c] = weight_if(scores.visible(r, c), probability * factor);
    }
  }
  return result;
}

/// One slab of one block of rows of d q, d k or d v.
template <class Real>
__global__ void __launch_bounds__(kThreads)
    row_gradients(const __grid_constant__ Backward backward, Input input, TaskGrid grid,
                  const __grid_constant__ View gradient, int slabs) {
  __shared__ Shared<Real> shared;
  const Call& call = backward.call;
  const Task task = grid[blockIdx.x / slabs];
  const int slab = blockIdx.x % slabs;
  const bool by_key = input != Input::kQueries;
  const Strips& strips = by_key ? backward.schedule.by_key : backward.schedule.by_query;
  const int32_t first_head = task.kv_head * call.group + task.member;

  Sums<Real> sums;
  for (int32_t head = first_head; head < first_head + (by_key ? call.group : 1); ++head) {
    for (const TileRun& run : strips.of(task.sample, head, task.block)) {
      for (int32_t along = run.begin; along < run.end; ++along) {
        const TileIndex tile = {task.sample, head, by_key ? along : task.block,
                                by_key ? task.block : along};
        const Patch<Real> pairs = pair_gradients(shared, backward, tile, input);
        if (by_key) {
          const ConstView& other = input == Input::kKeys ? call.q : backward.d_out;
          sums.add(shared, pairs, true, tile.queries_of(other), slab);
        } else {
          sums.add(shared, pairs, false, tile.keys_of(call.k, call), slab);
        }
      }
    }
  }
  sums.write({gradient, task.sample, by_key ? task.kv_head : first_head, task.block}, slab);
}

/// The indices along an axis that one entry of the bias is added to.
struct Reach {
  int32_t begin;
  int32_t end;

  __device__ Reach(int64_t bias_size, int64_t own, int64_t all)
      : begin(bias_size == 1 ? 0 : own), end(bias_size == 1 ? all : own + 1) {}
};

/// One tile of d bias, summed over each axis along which the bias is broadcast.
template <class Real>
__global__ void __launch_bounds__(kThreads)
    bias_gradients(const __grid_constant__ Backward backward, const __grid_constant__ View d_bias) {
  __shared__ Shared<Real> shared;
  const Call& call = backward.call;
  const auto [batch, heads, queries, keys] = d_bias.shape;
  const int64_t key_blocks = ceil_div<int64_t>(keys, kTile);
  const RowIndex own =
      row_at(blockIdx.x / key_blocks, {batch, heads, ceil_div<int64_t>(queries, kTile)});
  const int32_t own_key_block = blockIdx.x % key_blocks;
  const Reach samples(batch, own.sample, call.q.shape[0]);
  const Reach its_heads(heads, own.head, call.heads);
  const Reach rows(queries, own.row, ceil_div(call.queries, kTile));
  const Reach columns(keys, own_key_block, ceil_div(call.keys, kTile));

  LongSums<Real> sums;
  TileIndex tile;
  for (tile.sample = samples.begin; tile.sample < samples.end; ++tile.sample) {
    for (tile.head = its_heads.begin; tile.head < its_heads.end; ++tile.head) {
      for (tile.query_block = rows.begin; tile.query_block < rows.end; ++tile.query_block) {
        for (const TileRun& run :
             backward.schedule.by_query.of(tile.sample, tile.head, tile.query_block)) {
          for (tile.key_block = max(run.begin, columns.begin);
               tile.key_block < min(run.end, columns.end); ++tile.key_block) {
            const Patch<Real> patch = pair_gradients(shared, backward, tile, Input::kBias);
            for_each_cell([&](int r, int c) { sums.recent.at[r][c] += patch.at[r][c]; });
            sums.settle(d_bias.dtype);
          }
        }
      }
    }
  }

  auto& cells = shared.sum.weights;
  __syncthreads();
  for_each_cell([&](int r, int c) { cells[patch_row() + r][patch_column() + c] = sums(r, c); });
  __syncthreads();
  const Results results = {d_bias, own.sample, own.head, own.row};
  for (int cell = threadIdx.x; cell < kTile * kTile; cell += kThreads) {
    const int key = own_key_block * kTile + cell % kTile;
    if (!results.has(cell / kTile, key)) continue;
    const Reach down(queries, cell / kTile, kTile);
    const Reach right(keys, cell % kTile, kTile);
    double sum = 0;
    for (int row = down.begin; row < down.end; ++row) {
      for (int column = right.begin; column < right.end; ++column) sum += cells[row][column];
    }
    results.write(static_cast<Real>(sum), cell / kTile, key);
  }
}

}  // namespace

void backward(Session& session, const Problem& problem, const Upstream& upstream,
              const RowTerms& terms, const Gradients& gradients) {
  const Schedule schedule = schedule_for(session, problem, {kTile, kTile, Pass::kBackward});
  const TaskGrid by_query = task_grid(Pass::kForward, problem.batch, problem.kv_heads,
                                      problem.group(), schedule.by_query.blocks);

  with_real(problem.q.dtype, [&]<class Real>(Real) {
    const View softmaxes = view(session.scratch<Real>(2 * row_count(problem.q.shape)),
                                {problem.batch, problem.heads, problem.queries, 2});
    const Backward backward = {Call::of(session, problem), schedule, upstream.d_out, terms,
                               softmaxes};
    launch(session, find_peaks<Real>, {by_query.count(), kThreads}, backward, by_query,
           upstream.lse);
    const auto sum_rows = [&](Input input, const TaskGrid& grid, const View& gradient) {
      const int64_t slabs = slabs_of(gradient);
      launch(session, row_gradients<Real>, {grid.count() * slabs, kThreads}, backward, input, grid,
             gradient, static_cast<int>(slabs));
    };
    sum_rows(Input::kQueries, by_query, gradients.d_q);
    sum_rows(Input::kKeys, schedule.grid, gradients.d_k);
    sum_rows(Input::kValues, schedule.grid, gradients.d_v);
    if (!gradients.d_bias) return;
    const auto [batch, heads, queries, keys] = gradients.d_bias->shape;
    const int64_t tiles = ceil_div<int64_t>(queries, kTile) * ceil_div<int64_t>(keys, kTile);
    launch(session, bias_gradients<Real>, {batch * heads * tiles, kThreads}, backward,
           *gradients.d_bias);
  });
}

}  // namespace maskfuse::cuda::plain
