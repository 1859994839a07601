// A matrix product with any epilogue, in which each warp multiplies by itself.
#pragma once

#include "block.cuh"

template <class Problem>
DEVICE void product(const Problem& problem) {
  using P = Problem;
  using Own = Block<Problem, false>;
  using Left = typename Own::Left;
  using Right = typename Own::Right;
  using Out = Staging<P::tile_rows, P::tile_columns, P::warps_deep>;
  constexpr int warp_rows = P::tile_rows / P::warps_down;
  constexpr int warp_columns = P::tile_columns / P::warps_across;
  constexpr int warp_depth = P::tile_depth / P::warps_deep;

  Own block(problem);
  block.template start<P::stages - 1>();
  const int warp = thread_id() / 32;
  const int row = warp % P::warps_down * warp_rows;
  const int column = warp / P::warps_down % P::warps_across * warp_columns;
  const int layer = warp / (P::warps_down * P::warps_across);
  Sums<warp_rows, warp_columns, SumOf<typename P::Element>> sums;
  _Pragma("unroll 1") for (typename P::Index step = 0; step < block.steps; ++step) {
    block.template receive<P::stages - 2>(step);
    sync_block();
    block.fill(step + P::stages - 1);
    const auto* stage = Own::stage_of(step) + layer * warp_depth;
    sums.template add_product<P::tensor_cores, warp_depth, Left::pitch, Right::pitch, false>(
        stage + row * Left::pitch, stage + Left::size + column * Right::pitch);
  }

  auto* staged = reinterpret_cast<float*>(shared_memory());
  sync_block();
  sums.template write<Out::pitch>(staged + layer * Out::size + row * Out::pitch + column);
  sync_block();
  Out::template finish<Own::threads>(problem, staged, block.result_row(), block.rows_left(), block.result_column(),
                                     block.columns_left());
}
