#include "cpu/vector_math.h"

#include <limits>

#include "base/vector_targets.h"
#define HWY_TARGET_INCLUDE "cpu/vector_math.cc"
#include <hwy/foreach_target.h>
// Highway compiles what follows once for each instruction set.
#include "cpu/vector_ops-inl.h"

HWY_BEFORE_NAMESPACE();
namespace stoker::cpu::HWY_NAMESPACE {

template <OpKind op>
void map_unary(const float* x, float* result, std::size_t count) {
  const Floats d;
  const std::size_t lanes = hn::Lanes(d);
  std::size_t i = 0;
  for (; i + lanes <= count; i += lanes) hn::StoreU(unary<op>(hn::LoadU(d, x + i)), d, result + i);
  if (i < count) hn::StoreN(unary<op>(hn::LoadN(d, x + i, count - i)), d, result + i, count - i);
}

template <OpKind op, bool scalar_right>
void map_binary(const float* x, const float* y, float* result, std::size_t count) {
  const Floats d;
  const std::size_t lanes = hn::Lanes(d);
  const Vector scalar = hn::Set(d, scalar_right ? *y : 0);
  std::size_t i = 0;
  for (; i + lanes <= count; i += lanes) {
    hn::StoreU(binary<op>(hn::LoadU(d, x + i), scalar_right ? scalar : hn::LoadU(d, y + i)), d, result + i);
  }
  if (i == count) return;
  const std::size_t rest = count - i;
  hn::StoreN(binary<op>(hn::LoadN(d, x + i, rest), scalar_right ? scalar : hn::LoadN(d, y + i, rest)), d, result + i,
             rest);
}

// By halves, so that rounding errors grow with the logarithm of the count.
template <OpKind op>
Vector fold_lanes(const float* x, std::size_t count, Vector start) {
  constexpr std::size_t block = 2048;
  const Floats d;
  const std::size_t lanes = hn::Lanes(d);
  if (count > block) {
    const std::size_t half = count / 2 / lanes * lanes;
    return binary<op>(fold_lanes<op>(x, half, start), fold_lanes<op>(x + half, count - half, start));
  }
  Vector even = start;
  Vector odd = start;
  std::size_t i = 0;
  for (; i + 2 * lanes <= count; i += 2 * lanes) {
    even = binary<op>(even, hn::LoadU(d, x + i));
    odd = binary<op>(odd, hn::LoadU(d, x + i + lanes));
  }
  for (; i < count; i += lanes) even = binary<op>(even, hn::LoadNOr(start, d, x + i, count - i));
  return binary<op>(even, odd);
}

template <OpKind op>
float fold(const float* x, std::size_t count, float start) {
  const Floats d;
  const Vector partial = fold_lanes<op>(x, count, hn::Set(d, start));
  if constexpr (op == OpKind::add) return hn::ReduceSum(d, partial);
  if (!hn::AllFalse(d, hn::IsNaN(partial))) return std::numeric_limits<float>::quiet_NaN();
  return op == OpKind::max ? hn::ReduceMax(d, partial) : hn::ReduceMin(d, partial);
}

template <class T>
void widen_all(const void* x, void* result, std::size_t count) {
  const auto* from = static_cast<const T*>(x);
  auto* to = static_cast<float*>(result);
  std::size_t i = 0;
  for (; i + HWY_LANES(float) <= count; i += HWY_LANES(float))
    hn::StoreU(load_floats<true>(from + i, 0), Floats(), to + i);
  if (i < count) hn::StoreN(load_floats<false>(from + i, count - i), Floats(), to + i, count - i);
}

template <class T>
void narrow_all(const void* x, void* result, std::size_t count) {
  const hn::Rebind<T, Floats> stored;
  const auto* from = static_cast<const float*>(x);
  auto* to = static_cast<T*>(result);
  std::size_t i = 0;
  for (; i + HWY_LANES(float) <= count; i += HWY_LANES(float))
    hn::StoreU(narrowed<T>(hn::LoadU(Floats(), from + i)), stored, to + i);
  if (i < count) hn::StoreN(narrowed<T>(hn::LoadN(Floats(), from + i, count - i)), stored, to + i, count - i);
}

Conversion conversion_function(DType from, DType to) {
  const DType narrow = from == DType::float32 ? to : from;
  Conversion found = nullptr;
  if (!is_storable(narrow) || (from == DType::float32) == (to == DType::float32)) return nullptr;
  with_element_type(narrow, [&]<class T>(T) { found = narrow == from ? widen_all<T> : narrow_all<T>; });
  return found;
}

UnaryFunction unary_function(OpKind op) {
  switch (op) {
    case OpKind::round_int8: return map_unary<OpKind::round_int8>;
    case OpKind::round_uint8: return map_unary<OpKind::round_uint8>;
    case OpKind::abs: return map_unary<OpKind::abs>;
    case OpKind::floor: return map_unary<OpKind::floor>;
    case OpKind::sqrt: return map_unary<OpKind::sqrt>;
    case OpKind::rsqrt: return map_unary<OpKind::rsqrt>;
    case OpKind::exp: return map_unary<OpKind::exp>;
    case OpKind::tanh: return map_unary<OpKind::tanh>;
    case OpKind::logistic: return map_unary<OpKind::logistic>;
    case OpKind::swish: return map_unary<OpKind::swish>;
    case OpKind::gelu: return map_unary<OpKind::gelu>;
    case OpKind::gelu_tanh: return map_unary<OpKind::gelu_tanh>;
    default: return nullptr;
  }
}

template <bool scalar_right>
BinaryFunction binary_function_for(OpKind op) {
  switch (op) {
    case OpKind::add: return map_binary<OpKind::add, scalar_right>;
    case OpKind::sub: return map_binary<OpKind::sub, scalar_right>;
    case OpKind::mul: return map_binary<OpKind::mul, scalar_right>;
    case OpKind::div: return map_binary<OpKind::div, scalar_right>;
    case OpKind::max: return map_binary<OpKind::max, scalar_right>;
    case OpKind::min: return map_binary<OpKind::min, scalar_right>;
    default: return nullptr;
  }
}

BinaryFunction binary_function(OpKind op, bool scalar_right) {
  return scalar_right ? binary_function_for<true>(op) : binary_function_for<false>(op);
}

FoldFunction fold_function(OpKind op) {
  switch (op) {
    case OpKind::add: return fold<OpKind::add>;
    case OpKind::max: return fold<OpKind::max>;
    case OpKind::min: return fold<OpKind::min>;
    default: return nullptr;
  }
}

}  // namespace stoker::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace stoker::cpu {

HWY_EXPORT(unary_function);
HWY_EXPORT(binary_function);
HWY_EXPORT(fold_function);
HWY_EXPORT(conversion_function);

UnaryFunction find_unary(OpKind op) { return HWY_DYNAMIC_DISPATCH(unary_function)(op); }
BinaryFunction find_binary(OpKind op, bool scalar_right) {
  return HWY_DYNAMIC_DISPATCH(binary_function)(op, scalar_right);
}
FoldFunction find_fold(OpKind op) { return HWY_DYNAMIC_DISPATCH(fold_function)(op); }
Conversion find_conversion(DType from, DType to) { return HWY_DYNAMIC_DISPATCH(conversion_function)(from, to); }

}  // namespace stoker::cpu
#endif
