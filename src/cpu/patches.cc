#include "cpu/patches.h"

#include <hwy/base.h>

#include <array>
#include <cstring>
#include <utility>

#include "base/rounding.h"
#include "base/strided.h"
#include "ir/axes.h"

namespace stoker::cpu {
namespace {

constexpr int64_t word = 4;

// Moves of a fixed size, of which the last may overlap the one before. Calling the C library would take far longer.
template <int64_t step = 16>
HWY_INLINE void copy_few(const std::byte* from, int64_t count, std::byte* to) {
  if constexpr (step > 1) {
    if (count < step) return copy_few<step / 4>(from, count, to);
  }
  std::memcpy(to + count - step, from + count - step, step);
  for (int64_t at = 0; at + step < count; at += step) std::memcpy(to + at, from + at, step);
}

}  // namespace

// Few channels would make runs too short to be worth a pointer, so a whole row of the window becomes one.
int64_t Patches::run_bytes(const Convolution& convolution, int64_t element_size) {
  constexpr int64_t long_run = 256;
  const Shape& filter = convolution.filter.shape;
  const int64_t pixel_bytes = filter.end()[-2].value() * element_size;
  return pixel_bytes *
         (pixel_bytes < long_run && convolution.window.dilations.back() == 1 ? filter.end()[-3].value() : 1);
}

Patches::Patches(const Convolution& convolution, const Bindings& sizes, int64_t element_size)
    : zeros_(round_up(run_bytes(convolution, element_size), word)) {
  const Window& window = convolution.window;
  Extents input = evaluate(convolution.input.shape, sizes);
  input.back() *= element_size;
  const Extents output = evaluate(convolution.result, sizes);
  const Extents pitches = dense_strides(input);
  axes_.push_back({input[0], output[0], 1, 0, pitches[0]});
  for (std::size_t i = 0; i < window.strides.size(); ++i) {
    axes_.push_back(
        {input[i + 1], output[i + 1], window.strides[i], window.padding.low[i].evaluate(sizes), pitches[i + 1]});
  }
  Extents taps = evaluate(part(convolution.filter.shape, 0, -2));
  taps_per_run_ = run_bytes(convolution, element_size) / input.back();
  taps.back() /= taps_per_run_;
  Extents tap(taps.size(), 0);
  do {
    corners_.push_back(0);
    for (std::size_t i = 0; i < tap.size(); ++i) corners_.push_back(tap[i] * window.dilations[i]);
    ++runs_;
  } while (advance(tap, taps));
}

void Patches::locate(const std::byte* image, int64_t first, int64_t rows, const void** table,
                     std::byte* scratch) const {
  const std::size_t last = axes_.size() - 1;
  const auto [width, line_length, stride, padding, pixel_bytes] = axes_[last];
  const int64_t reach = count_of(std::ssize(zeros_), pixel_bytes);
  std::array<int64_t, 4> pixel{};
  for (std::size_t axis = axes_.size(); axis-- > 0; first /= axes_[axis].output)
    pixel.at(axis) = first % axes_[axis].output;
  // One line of the image at a time: along it, only the last axis moves.
  for (int64_t row = 0; row < rows;) {
    const int64_t count = std::min(rows - row, line_length - pixel[last]);
    for (int64_t run = 0; run < runs_; ++run) {
      const int64_t* corner = &corners_[run * axes_.size()];
      int64_t line = 0;
      bool inside = true;
      for (std::size_t axis = 0; axis < last; ++axis) {
        const int64_t at = pixel[axis] * axes_[axis].stride - axes_[axis].padding + corner[axis];
        inside = inside && at >= 0 && at < axes_[axis].input;
        line += at * axes_[axis].pitch;
      }
      const void** pointers = table + run * rows + row;
      const int64_t start = pixel[last] * stride - padding + corner[last];
      const auto copy_of = [&](int64_t i) -> const std::byte* {
        const int64_t x = start + i * stride;
        const int64_t from = std::max<int64_t>(x, 0);
        const int64_t taps = inside ? std::min(x + taps_per_run_, width) - from : 0;
        if (taps <= 0) return zeros_.data();
        copy_few(zeros_.data(), std::ssize(zeros_), scratch);
        copy_few(image + line + from * pixel_bytes, taps * pixel_bytes, scratch + (from - x) * pixel_bytes);
        return std::exchange(scratch, scratch + zeros_.size());
      };
      // Runs that lie whole in the image are evenly spaced.
      int64_t begin = 0;
      int64_t end = count;
      for (; begin < end && (!inside || start + begin * stride < 0); ++begin) pointers[begin] = copy_of(begin);
      for (; begin < end && start + (end - 1) * stride + reach > width; --end) pointers[end - 1] = copy_of(end - 1);
      const std::byte* next = image + (line + (start + begin * stride) * pixel_bytes);
      HWY_UNROLL(4) for (int64_t i = begin; i < end; ++i, next += stride * pixel_bytes) pointers[i] = next;
    }
    row += count;
    pixel[last] = 0;
    for (std::size_t axis = last; axis-- > 0; pixel[axis] = 0) {
      if (++pixel[axis] < axes_[axis].output) break;
    }
  }
}

}  // namespace stoker::cpu
