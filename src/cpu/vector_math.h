#pragma once

#include <cstddef>

#include "stoker/graph/op.h"

/// float32 arithmetic on arrays, in the widest vectors that the processor has. Each returns null for an op that it
/// lacks.
namespace stoker::cpu {

using UnaryFunction = void (*)(const float* x, float* result, std::size_t count);
UnaryFunction find_unary(OpKind op);

using BinaryFunction = void (*)(const float* x, const float* y, float* result, std::size_t count);
/// With `scalar_right`, y points at one number.
BinaryFunction find_binary(OpKind op, bool scalar_right);

using FoldFunction = float (*)(const float* x, std::size_t count, float start);
FoldFunction find_fold(OpKind op);

constexpr bool is_storable(DType dtype) {
  return dtype == DType::float32 || dtype == DType::bfloat16 || dtype == DType::int8 || dtype == DType::uint8;
}

using Conversion = void (*)(const void* x, void* result, std::size_t count);
/// Between float32 and the other dtypes that it `is_storable` in. To 8 bits it rounds and saturates.
Conversion find_conversion(DType from, DType to);

}  // namespace stoker::cpu
