#pragma once

#include "fuse/program.h"

namespace stoker::cpu {

/// The left operand of a convolution as a matrix, without writing it out. A row is an output pixel's window, which is
/// a few runs of neighbouring elements in the image, and the product gets a pointer to each.
class Patches {
 public:
  /// The bytes of the window in a run. The product reads on to the end of a word, where its weights must be zero.
  static int64_t run_bytes(const Convolution& convolution, int64_t element_size);

  Patches(const Convolution& convolution, const Bindings& sizes, int64_t element_size);

  int64_t runs() const { return runs_; }
  /// The bytes that `locate` may need for this many rows.
  int64_t scratch_size(int64_t rows) const {
    return taps_per_run_ > 1 || axes_.back().pitch % 4 != 0 ? rows * runs_ * std::ssize(zeros_) : 0;
  }

  /// Sets table[run * rows + i] for rows `first + i`. A run in the padding points at zeros, and one that is partly so
  /// at a copy in `scratch`.
  void locate(const std::byte* image, int64_t first, int64_t rows, const void** table, std::byte* scratch) const;

 private:
  struct Axis {
    int64_t input;
    int64_t output;
    int64_t stride;
    int64_t padding;
    int64_t pitch;  // in bytes
  };

  std::vector<Axis> axes_;        // the batch, then the spatial ones
  std::vector<int64_t> corners_;  // for each run, how far from the window's corner it starts along each axis
  int64_t taps_per_run_;
  int64_t runs_ = 0;
  std::vector<std::byte> zeros_;  // a run's whole words
};

}  // namespace stoker::cpu
