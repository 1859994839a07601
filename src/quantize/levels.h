#pragma once

#include <limits>

#include "stoker/quantization.h"
#include "stoker/tensor.h"

/// Choosing what integers stand for. Nothing here knows of a file format or a back end.
namespace stoker::quantize {

constexpr double unbounded = std::numeric_limits<double>::infinity();

struct Range {
  double low = -unbounded;
  double high = unbounded;

  double width() const { return high - low; }
  bool operator==(const Range&) const = default;
};

Range hull(const Range& a, const Range& b);

/// Integers of one dtype, with one scale for a whole tensor.
struct Levels {
  DType dtype = DType::int8;
  double scale = 1;
  std::int64_t zero_point = 0;

  Range range() const;
  Quantization quantization() const { return {{scale}, {zero_point}}; }
  bool operator==(const Levels&) const = default;
};

/// Levels that span the range and hold zero exactly. Those of int16 are symmetric. The scale is a float32.
Levels levels_for(Range range, DType dtype);

/// Levels of `dtype` for the same reals, which are the very same between int8 and uint8.
Levels recast(const Levels& levels, DType dtype);

/// The nearest levels to the elements of a float32 tensor.
Tensor to_levels(const Tensor& reals, const Levels& levels);

}  // namespace stoker::quantize
