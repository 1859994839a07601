#include "cpu/ending_kernel.h"

#include "base/vector_targets.h"
#define HWY_TARGET_INCLUDE "cpu/ending_kernel.cc"
#include <hwy/foreach_target.h>
// Highway compiles what follows once for each instruction set.
#include "cpu/vector_ops-inl.h"

HWY_BEFORE_NAMESPACE();
namespace stoker::cpu::HWY_NAMESPACE {

#define EACH_ROW HWY_UNROLL(8) for (int64_t r = 0; r < rows; ++r)
#define INLINED HWY_ATTR __attribute__((always_inline))

constexpr int64_t lanes = HWY_LANES(float);

template <int rows, bool whole>
HWY_INLINE void finish_vectors(const float* sums, int64_t sums_stride, int64_t row, int64_t column, int64_t count,
                               std::span<const EndingStep> steps, const Matrix& result, std::byte* const* buffers) {
  using Kind = EndingStep::Kind;
  Vector x[rows];
  EACH_ROW x[r] = load_floats<whole>(sums + r * sums_stride, count);
  for (const EndingStep& step : steps) {
    const auto of_columns = [&](const std::vector<float>& all)
                                INLINED { return load_floats<whole>(all.data() + column, count); };
    if (step.kind == Kind::affine || step.kind == Kind::clamp) {
      const Vector first = of_columns(step.first);
      const Vector second = of_columns(step.second);
      if (step.kind == Kind::affine) EACH_ROW x[r] = hn::MulAdd(x[r], first, second);
      if (step.kind == Kind::clamp) EACH_ROW x[r] = clamp(x[r], first, second);
    } else if (step.kind == Kind::add) {
      const Vector scale = of_columns(step.first);
      with_element_type(step.array.dtype, [&]<class T>(T) INLINED {
        EACH_ROW x[r] = hn::MulAdd(load_floats<whole>(step.array.at<T>(buffers, row + r, column), count), scale, x[r]);
      });
    } else if (step.kind == Kind::round) {
      EACH_ROW x[r] = hn::Sub(hn::Add(x[r], splat(rounding_shift)), splat(rounding_shift));
    } else if (step.kind == Kind::multiply) {
      EACH_ROW x[r] = hn::Mul(x[r], load_floats<whole>(step.array.at(buffers, row + r, column), count));
    } else if (step.op == OpKind::swish) {
      EACH_ROW x[r] = unary<OpKind::swish>(x[r]);
    } else if (step.op == OpKind::gelu) {
      EACH_ROW x[r] = unary<OpKind::gelu>(x[r]);
    } else {
      HWY_ALIGN float all[rows * lanes];
      EACH_ROW hn::Store(x[r], Floats(), all + r * lanes);
      step.unary(all, all, rows * lanes);
      EACH_ROW x[r] = hn::Load(Floats(), all + r * lanes);
    }
  }
  with_element_type(result.dtype, [&]<class T>(T) INLINED {
    const hn::Rebind<T, Floats> stored;
    T* const first = result.at<T>(buffers, row, column);
    const int64_t stride = result.row_stride / int64_t{sizeof(T)};
    EACH_ROW whole ? hn::StoreU(narrowed<T>(x[r]), stored, first + r * stride)
                   : hn::StoreN(narrowed<T>(x[r]), stored, first + r * stride, count);
  });
}

template <int rows>
void finish_rows(const EndingBlock& block, int64_t row, std::span<const EndingStep> steps, const Matrix& result,
                 std::byte* const* buffers) {
  for (; row + rows <= block.rows; row += rows) {
    const float* sums = block.sums + row * block.sums_stride;
    int64_t at = 0;
    for (; at + lanes <= block.columns; at += lanes)
      finish_vectors<rows, true>(sums + at, block.sums_stride, block.row + row, block.column + at, lanes, steps, result,
                                 buffers);
    if (at == block.columns) continue;
    finish_vectors<rows, false>(sums + at, block.sums_stride, block.row + row, block.column + at, block.columns - at,
                                steps, result, buffers);
  }
  if constexpr (rows > 1) finish_rows<rows / 2>(block, row, steps, result, buffers);
}

void finish_all(const EndingBlock& block, std::span<const EndingStep> steps, const Matrix& result,
                std::byte* const* buffers) {
  finish_rows<8>(block, 0, steps, result, buffers);
}

#undef EACH_ROW
#undef INLINED

}  // namespace stoker::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace stoker::cpu {

HWY_EXPORT(finish_all);

void finish_block(const EndingBlock& block, std::span<const EndingStep> steps, const Matrix& result,
                  std::byte* const* buffers) {
  HWY_DYNAMIC_DISPATCH(finish_all)(block, steps, result, buffers);
}

}  // namespace stoker::cpu
#endif
