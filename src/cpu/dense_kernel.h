#pragma once

#include <cstddef>
#include <cstdint>

namespace stoker::cpu {

/// How many floats of weights are worked on at a time: few enough to stay close to the core while the rows go by.
constexpr std::int64_t cached_panel_floats = 16384;

/// A block has at most so many rows, so that its operands and its result fit in the second-level cache.
constexpr std::int64_t most_block_rows = 144;

/// What a word of the left operand holds. The weights are alike, and signed. Below, every word is called a float.
enum class Factors : std::uint8_t {
  float32,
  bfloat16,
  uint8,
  int8,   ///< It is multiplied with 128 added, since the instructions want one side unsigned.
  int16,  ///< What a kernel may widen bytes to.
};

/// One block of result = clamp(start + left right + addend), where `start` is the bias or what the block already holds.
struct DenseBlock {
  /// A row of the left operand is `runs` runs of `run_length` floats. Each starts `left_offset` after its pointer,
  /// left[run * rows + row]. A run of bytes may start at any address.
  const void* const* left;
  std::int64_t left_offset;
  /// Panels of `panel_width` columns, each `panel_size` floats after the last, stored row by row.
  const float* right;
  std::int64_t panel_size;
  float* result;
  std::int64_t result_stride;
  std::int64_t rows;
  std::int64_t columns;
  std::int64_t runs;
  std::int64_t run_length;
  bool accumulates;
  const float* bias;    ///< May be null.
  const float* addend;  ///< May be null.
  std::int64_t addend_stride;
  bool clamps;
  float lowest;
  float highest;
  float* scratch;          ///< For a kernel that `gathers`.
  const float* following;  ///< The `right` of the next block, to fetch ahead. It need not be valid.

  const std::byte* run_at(std::int64_t run, std::int64_t row) const {
    return static_cast<const std::byte*>(left[run * rows + row]) + left_offset * sizeof(float);
  }
};

using Multiply = void (*)(const DenseBlock&);

struct DenseKernel {
  int panel_width;
  int tile_rows;
  Multiply multiply;  ///< Null where floats are faster.
  int gain = 1;       ///< About how many times the rate of floats it has.
  /// Weights of 8 bits are packed in 16 if this is 2.
  int spread = 1;
  /// It first copies a block's left operand, with rows `gathered_pitch` apart, and reads on to the next whole tile of
  /// it. It reads up to 16 words of depth beyond the block's weights.
  bool gathers = false;
};

/// An odd number of cache lines, so that rows fall into different sets.
constexpr std::int64_t gathered_pitch(std::int64_t depth) { return (depth + 15) / 16 * 16 | 16; }

/// This processor's fastest kernel for blocks of so many rows. The layout of the panels does not depend on those.
DenseKernel dense_kernel(Factors factors, std::int64_t rows = most_block_rows);

}  // namespace stoker::cpu
