#pragma once

#include <cstdint>
#include <vector>

namespace stoker {

/// real = scale * (stored - zero_point), with one pair for the whole value or one for each index along `axis`.
struct Quantization {
  std::vector<double> scales;
  std::vector<std::int64_t> zero_points;
  int axis = 0;
  bool operator==(const Quantization&) const = default;
};

}  // namespace stoker
