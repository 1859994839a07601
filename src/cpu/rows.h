#pragma once

#include <functional>

#include "fuse/program.h"

namespace stoker::cpu {

struct Frame;
struct Matrix;

struct Interval {
  int64_t first = 0;
  int64_t end = 0;

  int64_t size() const { return end - first; }
};

/// A step as rows of its result, of which one thread can compute any by itself.
struct Rows {
  int64_t count = 0;
  int64_t tile = 1;    ///< They are best taken in multiples of this,
  int64_t fewest = 1;  ///< and are slow when taken fewer at a time than this.
  /// Row i fills this buffer from element i * `width` on. It is -1 if the rows lie otherwise.
  BufferId output = -1;
  int64_t width = 0;
  /// Of these buffers, some rows read only the elements that `needs` gives. Later rows never need earlier elements.
  std::vector<BufferId> inputs;
  std::function<Interval(Interval)> needs;
  std::function<void(Frame&, Interval, std::byte* scratch)> run;
  std::size_t scratch_size = 0;
};

/// The buffer of the head's first operand, unless the kernel reads it in another way too.
std::vector<BufferId> streamed_inputs(const Kernel& kernel);

/// `needs` for a convolution whose rows have so many pixels each.
std::function<Interval(Interval)> needs_of(const Convolution& convolution, const Bindings& sizes,
                                           int64_t pixels_per_row);

/// `needs` for a matrix whose rows have so many elements.
std::function<Interval(Interval)> needs_of(const Matrix& matrix, int64_t columns);

}  // namespace stoker::cpu
