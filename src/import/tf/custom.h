#pragma once

#include <span>

#include "import/tf/node.h"
#include "stoker/custom_op.h"

namespace stoker::tf {

/// Within functions, spells each result of these ops by its position, in place of its output argument's name.
void number_custom_results(GraphDef& graph, std::span<const CustomOp> ops);

/// A host op that calls the caller's kernel with the attributes of `def`.
Values lower_custom(const CustomOp& op, const NodeDef& def, const Node& node, Builder& b);

}  // namespace stoker::tf
