#pragma once

#include <functional>

#include "fuse/program.h"
#include "stoker/graph/graph.h"

namespace stoker {

/// What the shared stages need to know of a back end.
struct Traits {
  /// Whether a dot, dense, conv, pool or attention op becomes the head of a kernel. One that does not becomes a loop.
  std::function<bool(const Op&)> takes_as_head;
  /// Whether an elementwise op is worth applying in the epilogue of the head before it.
  std::function<bool(const Op&)> takes_in_epilogue;
  /// Whether a head is faster with its input stored as this dtype of 8 or 16 bits than as the next wider one.
  std::function<bool(const Op&, DType)> multiplies = [](const Op& /*op*/, DType /*dtype*/) { return false; };
  /// What heads round float32 factors to, where they can.
  DType factors = DType::float32;
  /// All that flows between heads is stored so too.
  bool narrows_activations = false;
  /// Factors that stay float32 may be rounded to TF32.
  bool rounds_floats = false;
  /// Heads are fastest when channels come in multiples of this.
  int channel_multiple = 1;

  /// Whether a composite reaches `fuse` unexpanded.
  bool keeps(const Op& op) const;
};

/// Groups the ops of a graph, legalized for the back end, into kernels.
Program fuse(const Graph& graph, const Traits& traits);

}  // namespace stoker
