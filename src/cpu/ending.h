#pragma once

#include "cpu/ending_kernel.h"
#include "cpu/task.h"
#include "fuse/program.h"

namespace stoker::cpu {

/// A view of two axes, the last with a stride of 1.
Matrix matrix_of(const View& view, const std::vector<Buffer>& buffers, const Bindings& sizes);

/// As much of a product's epilogue as Stoker's own kernels apply. A kernel of floats does clamp(sums + bias + addend)
/// as it ends. The steps follow for each block, while that is in the cache.
struct Ending {
  /// Returns the loop that is left to do, if any. A kernel that has a bias of its own takes none from the epilogue.
  std::optional<Kernel> take_epilogue(const Kernel& kernel, const std::vector<Buffer>& buffers, const Bindings& sizes);
  /// Takes the steps that follow `start` in a loop over a matrix of this shape, and returns the register of the last.
  /// Only if they reach the loop's store does `result` get a buffer.
  Register take_steps(const Loop& loop, Register start, const Shape& shape, const std::vector<Buffer>& buffers,
                      const Bindings& sizes);

  /// Whether the sums may be put where the result goes.
  bool is_in_place() const { return result.dtype == DType::float32; }
  int64_t result_stride() const { return result.row_stride / result.element_size; }
  /// The buffer that rows of so many columns fill from its start without gaps, or -1.
  BufferId filled_buffer(int64_t columns) const {
    return result.offset == 0 && result_stride() == columns ? result.buffer : -1;
  }
  const float* bias_at(int64_t column) const { return bias.empty() ? nullptr : bias.data() + column; }
  void finish(const Frame& frame, const EndingBlock& block) const {
    if (!steps.empty() || block.sums != result.at(frame.buffers.data(), block.row, block.column))
      finish_block(block, steps, result, frame.buffers.data());
  }

  std::vector<float> bias;
  Matrix addend;
  bool clamps = false;
  float lowest = 0;
  float highest = 0;
  std::vector<EndingStep> steps;
  Matrix result;

 private:
  void take_first_steps();
};

}  // namespace stoker::cpu
