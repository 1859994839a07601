#pragma once

#include "import/tf/node.h"

namespace stoker::tf {

inline Value flattened(Value x, Builder& b) { return b.reshape(x, {product(x.shape())}); }

/// One coordinate of each entry of a sparse tensor.
Value coordinate(Value indices, int axis, Builder& b);

/// The indices, values and shape of the sparse form of a ragged array, whose row splits come outermost first.
Values to_sparse(const Node& node, Value values, const Values& splits, Builder& b);

}  // namespace stoker::tf
