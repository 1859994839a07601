#pragma once

#include "export/selector.h"
#include "import/tf/node.h"

namespace stoker::tflite {

/// For a node that the Graph would take apart and that TensorFlow Lite has as one op, the results of that op, typed as
/// `lowered` are. Empty for any other node, and where the builtin lacks one of its attributes or dtypes.
std::optional<Values> as_builtin(const tf::Node& node, const Values& lowered, VerbatimOps& verbatim, Builder& b);

}  // namespace stoker::tflite
