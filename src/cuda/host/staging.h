#pragma once

#include <array>
#include <cstdint>

#include "stoker/tensor.h"

/// Writing pinned memory that only the GPU is going to read, past the caches. A `target` is aligned to a cache line.
namespace stoker::cuda {

void stage_bytes(void* target, const void* source, std::int64_t count);

/// Makes a short float of (x - centre) * scale. Elements take the centres and scales in turn.
struct Rounding {
  /// Fits up to four channels.
  static constexpr int period = 12;
  using Numbers = std::array<float, period>;

  DType dtype = DType::float32;
  Numbers centres{};
  Numbers scales{1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1};

  bool operator==(const Rounding&) const = default;
};

/// Rounds as the GPU does. `source` points at element `start` of a tensor.
void stage_rounded(void* target, const Rounding& rounding, const float* source, std::int64_t start, std::int64_t count);

}  // namespace stoker::cuda
