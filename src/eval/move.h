#pragma once

#include <span>

#include "stoker/graph/op.h"

/// The ops that only move elements. `shape` is always the result's.
namespace stoker::eval {

Tensor iota(DType dtype, const Extents& shape, int axis);
Tensor broadcast(const Tensor& x, const Extents& shape, const Axes& axes);
Tensor transpose(const Tensor& x, const Axes& permutation);
Tensor slice(const Tensor& x, const Extents& shape, const Extents& starts, const Extents& steps);
Tensor pad(const Tensor& x, const Tensor& fill, const Extents& shape, const Extents& low);
Tensor concat(std::span<const Tensor> parts, const Extents& shape, int axis);
Tensor gather(const Tensor& data, const Tensor& indices, const Extents& shape, const Gather& gather);

}  // namespace stoker::eval
