#pragma once

#include "import/tf/flatten.h"

namespace stoker::tf {

/// Turns TensorFlow 1's control flow into `While` and `If` nodes with regions: frames between `Enter` and `Exit`, and
/// branches between `Switch` and `Merge`. Nodes must be in order, but for the edges from `NextIteration`.
FlatGraph raise_control_flow(FlatGraph flat);

}  // namespace stoker::tf
