#pragma once

#include "stoker/graph/graph.h"

namespace stoker {

struct Inference {
  Type type;
  /// What must hold of the sizes for the op to be valid, provable or not.
  std::vector<Assumption> assumptions;
};

/// The type of an op's result. Fails when the operands' dtypes or ranks, or the attributes, do not fit.
/// `given` is as for `Builder::make`.
Inference infer(OpKind kind, const Attributes& attributes, const Values& inputs, const Type& given);

/// How many positions a window of `size` takes along spatial axis `axis`, whose extent is `extent`.
Dim window_count(const Dim& extent, const Dim& size, const Window& window, int axis);

}  // namespace stoker
