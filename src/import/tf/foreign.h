#pragma once

#include "import/tf/model.h"

namespace stoker::tf {

class Scope;

/// The model with each op that Stoker lacks among its `foreign_ops`, where `op_defs` come before the model's own. A
/// function that only stands in for one of TensorFlow Lite's custom ops becomes that op.
Model with_foreign_ops(Model model, const std::vector<OpDef>& op_defs);

/// Whether only TensorFlow Lite has a kernel for the op.
inline bool is_tflite_op(std::string_view op) { return op.starts_with("TFLite_"); }

/// A host op without a kernel, which has the types that the node's OpDef and notes declare.
Values lower_foreign(const Scope& scope, int number, const Node& node);

}  // namespace stoker::tf
