#pragma once

#include <span>
#include <vector>

#include "cpu/vector_math.h"

namespace stoker::cpu {

/// A matrix in one of a call's buffers, whose columns are neighbours.
struct Matrix {
  int buffer = -1;
  DType dtype = DType::float32;
  std::int64_t offset = 0;  ///< This and the stride are in bytes.
  std::int64_t row_stride = 0;
  std::int64_t element_size = 4;

  template <class T = float>
  T* at(std::byte* const* buffers, std::int64_t row, std::int64_t column) const {
    return buffer < 0 ? nullptr
                      : reinterpret_cast<T*>(buffers[buffer] + offset + row * row_stride + column * element_size);
  }
};

/// One thing that happens to a product's sums, x. The vectors have an element for each column.
struct EndingStep {
  enum class Kind : std::uint8_t {
    affine,    ///< x * first + second
    add,       ///< x + array * first
    multiply,  ///< x * array
    clamp,     ///< between first and second
    round,     ///< to a whole number; it follows a clamp
    unary,
  };
  Kind kind;
  std::vector<float> first;
  std::vector<float> second;
  Matrix array;
  UnaryFunction unary = nullptr;
  OpKind op = OpKind::constant;  ///< Which `unary` is.
};

/// Rows `row...` and columns `column...` of a result, whose sums lie at `sums`.
struct EndingBlock {
  const float* sums;
  std::int64_t sums_stride;
  std::int64_t row;
  std::int64_t column;
  std::int64_t rows;
  std::int64_t columns;
};

/// Takes a few vectors at a time through all steps, in registers. A result of 8 bits is rounded and saturated.
void finish_block(const EndingBlock& block, std::span<const EndingStep> steps, const Matrix& result,
                  std::byte* const* buffers);

}  // namespace stoker::cpu
