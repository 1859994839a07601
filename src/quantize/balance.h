#pragma once

#include "stoker/options.h"

namespace stoker::quantize {

/// For each input channel of a layer, the magnitude that its levels must reach, and the one that the layer would like.
struct Balance {
  std::vector<double> needed;
  std::vector<double> wished;
};

/// A channel's scale goes into its weights, so a wider range makes its int8 levels coarser and its weights' finer. This
/// finds the ranges for which both errors together are least. `weights` are [taps..., channels, columns].
Balance balance(const Tensor& weights, const InputRange& range);

}  // namespace stoker::quantize
