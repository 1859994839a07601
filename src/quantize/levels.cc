#include "quantize/levels.h"

#include <algorithm>
#include <cmath>

#include "base/dtype.h"

namespace stoker::quantize {
namespace {

Range stored_range(DType dtype) {
  const double count = std::ldexp(1.0, static_cast<int>(8 * size_of(dtype)));
  return is_unsigned(dtype) ? Range{0, count - 1} : Range{-count / 2, count / 2 - 1};
}

}  // namespace

Range hull(const Range& a, const Range& b) { return {std::min(a.low, b.low), std::max(a.high, b.high)}; }

Range Levels::range() const {
  const auto [first, last] = stored_range(dtype);
  const auto zero = static_cast<double>(zero_point);
  return {scale * (first - zero), scale * (last - zero)};
}

Levels levels_for(Range range, DType dtype) {
  // Kernels multiply scales in float32, where less than this would underflow.
  constexpr double least_width = 1e-15;
  const Range stored = stored_range(dtype);
  range = hull(range, {0, 0});
  if (range.width() == 0) range.high = 1;
  range.high = std::max(range.high, range.low + least_width);
  if (dtype == DType::int16) return {dtype, static_cast<float>(std::max(-range.low, range.high) / stored.high)};
  const double scale = static_cast<float>(range.width() / stored.width());
  return {dtype, scale, std::llround(stored.low - range.low / scale)};
}

Levels recast(const Levels& levels, DType dtype) {
  if (size_of(dtype) != size_of(levels.dtype)) return levels_for(levels.range(), dtype);
  return {dtype, levels.scale,
          levels.zero_point + std::llround(stored_range(dtype).low - stored_range(levels.dtype).low)};
}

Tensor to_levels(const Tensor& reals, const Levels& levels) {
  const Range stored = stored_range(levels.dtype);
  Tensor whole(DType::float32, reals.shape());
  std::ranges::transform(reals.values<float>(), whole.values<float>().begin(), [&](float x) {
    const double level = std::rint(x / levels.scale) + static_cast<double>(levels.zero_point);
    return static_cast<float>(std::clamp(level, stored.low, stored.high));
  });
  return whole.cast(levels.dtype);
}

}  // namespace stoker::quantize
