// The same product for Hopper, by warpgroups.
#pragma once

#include "block.cuh"

template <class Problem>
DEVICE void warpgroup_product(const Problem& problem) {
  using P = Problem;
  using Index = typename P::Index;
  using Element = typename P::Element;
  using Own = Block<Problem, true>;
  constexpr int groups = P::warps_down / 4;
  constexpr int bands = P::tile_rows / 64 / groups;  // of 64 rows, for each warpgroup
  constexpr int row_bytes = P::tile_depth * sizeof(Element);
  // A block that has its multiprocessor to itself starts a step before the last one is done.
  constexpr int in_flight = P::blocks == 1 && P::stages > 3;
  constexpr int ahead = P::stages - 1 - in_flight;

  Own block(problem);
  block.template start<ahead>();
  constexpr int lines = (P::tile_columns + 63) / 64;
  EACH(turn, (P::tile_rows * lines + Own::threads - 1) / Own::threads) {
    const int at = thread_id() + turn * Own::threads;
    if (at / lines < op_min<Index>(block.rows_left(), P::tile_rows) && at % lines * 64 < block.columns_left())
      problem.prefetch(block.result_row() + at / lines, block.result_column() + at % lines * 64);
  }

  const int first_row = thread_id() / 128 * bands * 64;
  BandSums<Problem, bands> sums;
  _Pragma("unroll 1") for (Index step = 0; step < block.steps; ++step) {
    block.template receive<ahead - 1>(step);
    publish_to_tensor_cores();
    sync_block();
    const Element* stage = Own::stage_of(step);
    begin_products();
    const uint64 left = describe_rows<row_bytes>(stage + first_row * P::tile_depth);
    const uint64 right = describe_rows<row_bytes>(stage + Own::Left::size);
    EACH(k, row_bytes / 32) EACH(band, bands) {
      multiply_tiles<Element>(sums.at[band], moved_by(left, 64 * band * row_bytes + 32 * k), moved_by(right, 32 * k));
    }
    commit_products();
    block.fill(step + ahead);
    await_products<in_flight>();
  }
  sums.await();
  sums.finish(problem, block.result_column(), block.columns_left(), [&](int i) {
    const Index row = first_row + sums.row_of(i);
    return Address<Index>{block.result_row() + op_min<Index>(row, block.rows_left() - 1), row < block.rows_left()};
  });
}
