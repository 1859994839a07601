#pragma once

#include <span>

#include "stoker/graph/op.h"

/// The ops that combine many elements into one. Floats accumulate in float64, so that the order does not matter.
namespace stoker::eval {

Tensor reduce(const Tensor& x, const Reduce& reduce);
Tensor dot(const Tensor& lhs, const Tensor& rhs, const Dot& labels);
Tensor conv(std::span<const Tensor> inputs, const Extents& shape, const Window& window, const Bindings& sizes);
Tensor pool(const Tensor& input, const Extents& shape, const Pool& pool, const Bindings& sizes);

}  // namespace stoker::eval
