// The kernels that a cache needs beside attention.
#pragma once

#include "backends/cuda/runtime/session.h"
#include "backends/stepper.h"

namespace maskfuse::cuda::cache {

void copy_runs(const Session& session, const std::array<Transfer, 2>& transfers,
               std::span<const TokenRun> runs);

/// What a `Stepper` keeps in device memory.
struct Ledger {
  Stepper::Progress* progress;
  int32_t* lengths;  ///< Without the progress.
  int32_t* pages;    ///< [batch, pages_each]
  int32_t batch;
  int32_t pages_each;
  int32_t page_size;
};

/// Writes a run for each of `batch · rows` tokens.
void advance(const Session& session, const Ledger& ledger, int32_t rows, TokenRun* runs);

/// A plan [batch, heads, queries], in which each row has room for `most_spans`.
struct RowsToFill {
  Row* rows;
  Span* spans;
  int32_t heads;
  int32_t queries;
  uint32_t most_spans;
};

void look_up_rows(const Session& session, const Ledger& ledger, const PlanView& by_position,
                  const RowsToFill& target);

void spoil_if_stalled(const Session& session, const Ledger& ledger, const View& result);

}  // namespace maskfuse::cuda::cache
