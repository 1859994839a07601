#pragma once

#include <cstdint>
#include <span>

namespace stoker::cpu {

/// One line of pixels of result = clamp(bias + depthwise convolution + addend).
struct DepthwiseLine {
  /// A line of the image that the window covers, and the filter's taps along it.
  struct Source {
    const float* pixels;
    const float* weights;
  };
  std::span<const Source> sources;
  float* result;
  const float* addend;  ///< May be null.
  std::int64_t addend_stride;
  const float* bias;  ///< May be null.
  std::int64_t channels;
  std::int64_t input_width;
  std::int64_t width;
  std::int64_t taps;
  std::int64_t stride;
  std::int64_t dilation;
  std::int64_t padding;
  bool clamps;
  float lowest;
  float highest;
};

void convolve_line(const DepthwiseLine& line);

}  // namespace stoker::cpu
