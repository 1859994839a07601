// Hopper's products, in which four warps multiply together, straight from shared memory and behind their backs.
#pragma once

#include "tiles.cuh"

// Tells the tensor cores where 32 bytes of each row of an operand are. Rows come in groups of eight, which are
// `group_bytes` apart. Rows of 16 bytes are not swizzled, and have their second half `half_bytes` further on.
template <int row_bytes>
DEVICE uint64 describe_rows(const void* first, unsigned group_bytes = 8 * row_bytes, unsigned half_bytes = 16) {
  constexpr uint64 swizzle = row_bytes == 128 ? 1 : row_bytes == 64 ? 2 : row_bytes == 32 ? 3 : 0;
  return swizzle << 62 | uint64{group_bytes / 16} << 32 |
         (half_bytes / 16 << 16 | shared_address(first) % 0x40000 / 16);
}

// The same rows, so many bytes further on.
DEVICE uint64 moved_by(uint64 rows, unsigned bytes) { return rows >> 32 << 32 | (unsigned(rows) + bytes / 16); }

// The tensor cores leave a thread with two of every eight columns. With the right operand's columns dealt out in this
// order, it is left with runs of `lanes`.
template <int lanes>
DEVICE int dealt_column(unsigned place) {
  return place / (4 * lanes) * (4 * lanes) + place % 8 / 2 * lanes + place % (4 * lanes) / 8 * 2 + place % 2;
}

// Adds to sums of which each warp has 16 rows. `multiply` gets them as one array, and starts the products.
template <int columns, class Multiply>
DEVICE void add_by_warpgroup(Sums<16, columns>& sums, Multiply multiply) {
  auto& all = reinterpret_cast<float (&)[columns / 2]>(sums.at);
  EACH(i, columns / 2) settle(all[i]);
  begin_products();
  multiply(all);
  commit_products();
  await_products<0>();
  EACH(i, columns / 2) settle(all[i]);
}

// A warpgroup's sums, in bands of 64 rows. They go from registers to the epilogue.
template <class Problem, int bands>
struct BandSums {
  using P = Problem;
  using Index = typename P::Index;

  SumOf<typename P::Element> at[bands][P::tile_columns / 2] = {};

  // A thread has two rows of each band. This is the i-th of them all.
  static DEVICE int row_of(int i) {
    return i / 2 * 64 + thread_id() % 128 / 32 * 16 + i % 2 * 8 + thread_id() % 32 / 4;
  }

  // Zeros that were set only after the first product had started would have to wait for it.
  DEVICE BandSums() { EACH(band, bands) EACH(i, P::tile_columns / 2) settle(at[band][i]); }

  DEVICE void await() {
    await_products<0>();
    EACH(band, bands) EACH(i, P::tile_columns / 2) settle(at[band][i]);
  }

  // `result_row(i)` is that row's number in the epilogue. One that is not valid is fetched, and then dropped.
  template <class Locate>
  DEVICE void finish(const Problem& problem, Index first_column, Index columns, Locate result_row) const {
    EACH(run, P::tile_columns / (4 * P::lanes)) {
      const int column = (4 * run + thread_id() % 4) * P::lanes;
      if (column >= columns) break;
      // All loads are under way before the first store, which they could not otherwise pass.
      typename P::Fetched fetched[2 * bands];
      EACH(i, 2 * bands) problem.fetch(fetched[i], result_row(i).offset, first_column + column);
      EACH(i, 2 * bands) {
        float own[P::lanes];
        EACH(l, P::lanes) own[l] = at[i / 2][(run * P::lanes / 2 + l / 2) * 4 + i % 2 * 2 + l % 2];
        if (result_row(i).valid) problem.finish(fetched[i], own);
      }
    }
  }
};
