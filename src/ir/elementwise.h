#pragma once

#include <span>

#include "stoker/graph/op.h"

namespace stoker {

/// What each elementwise op computes, `cast` aside, on `count` elements of `dtype` in plain memory. A comparison gives
/// bools and `select` takes them first. Integers wrap around, and dividing one by zero is an Error of kind `input`.
void apply_elementwise(OpKind kind, DType dtype, std::span<const void* const> operands, void* result, int64_t count);

/// The op with which a reducer combines two elements. A mean is a sum until its end.
OpKind combiner_of(Reducer reducer);

/// The scalar that reducing no elements starts from.
Tensor identity_of(Reducer reducer, DType dtype);

}  // namespace stoker
