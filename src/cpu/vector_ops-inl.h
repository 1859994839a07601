// The elementwise ops on one vector. Highway includes this once for each instruction set, hence the toggling guard.
#if defined(STOKER_CPU_VECTOR_OPS) == defined(HWY_TARGET_TOGGLE)
#ifdef STOKER_CPU_VECTOR_OPS
#undef STOKER_CPU_VECTOR_OPS
#else
#define STOKER_CPU_VECTOR_OPS
#endif

#include <hwy/highway.h>

#include <limits>
#include <numbers>

#include "stoker/graph/op.h"

HWY_BEFORE_NAMESPACE();
namespace stoker::cpu::HWY_NAMESPACE {

namespace hn = hwy::HWY_NAMESPACE;
using Floats = hn::ScalableTag<float>;
using Vector = hn::Vec<Floats>;

// Added to a float of small magnitude, it leaves the nearest whole number in the lowest bits.
constexpr float rounding_shift = 0x1.8p23F;

HWY_INLINE Vector splat(float value) { return hn::Set(Floats(), value); }

// On x86 a minimum or maximum passes on a NaN in its second operand.
HWY_INLINE Vector clamp(Vector x, Vector lowest, Vector highest) {
  const Vector clamped = hn::Min(highest, hn::Max(lowest, x));
  return HWY_ARCH_X86 && HWY_TARGET != HWY_EMU128 && HWY_TARGET != HWY_SCALAR
             ? clamped
             : hn::IfThenElse(hn::IsNaN(x), x, clamped);
}

// The dtypes that floats are stored in. To 8 bits they are rounded and saturated.
template <class Visit>
HWY_INLINE void with_element_type(DType dtype, Visit visit) {
  if (dtype == DType::float32) return visit(float{});
  if (dtype == DType::uint8) return visit(std::uint8_t{});
  if (dtype == DType::int8) return visit(std::int8_t{});
  visit(hwy::bfloat16_t{});
}

template <bool whole, class T>
HWY_INLINE Vector load_floats(const T* from, int64_t count) {
  const hn::Rebind<T, Floats> stored;
  const auto x = whole ? hn::LoadU(stored, from) : hn::LoadN(stored, from, count);
  if constexpr (sizeof(T) == 4) {
    return x;
  } else if constexpr (sizeof(T) == 2) {
    return hn::PromoteTo(Floats(), x);
  } else {
    return hn::ConvertTo(Floats(), hn::PromoteTo(hn::RebindToSigned<Floats>(), x));
  }
}

template <class T>
HWY_INLINE auto narrowed(Vector x) {
  const hn::Rebind<T, Floats> stored;
  if constexpr (sizeof(T) == 4) {
    return x;
  } else if constexpr (sizeof(T) == 2) {
    return hn::DemoteTo(stored, x);
  } else {
    const Vector inside = hn::Min(hn::Max(x, splat(hwy::LimitsMin<T>())), splat(hwy::LimitsMax<T>()));
    const auto bits = hn::BitCast(hn::RebindToUnsigned<Floats>(), hn::Add(inside, splat(rounding_shift)));
    return hn::BitCast(stored, hn::TruncateTo(hn::Rebind<std::uint8_t, Floats>(), bits));
  }
}

// The coefficients go from the highest power down.
template <class... Rest>
HWY_INLINE Vector horner(Vector x, float first, Rest... rest) {
  Vector sum = splat(first);
  ((sum = hn::MulAdd(sum, x, splat(rest))), ...);
  return sum;
}

// e^x = 2^n e^r with |r| <= ln(2) / 2, where the minimax polynomial is within 1e-7 of e^r. Results that would be
// denormal are 0.
HWY_INLINE Vector exponential(Vector x) {
  const hn::RebindToSigned<Floats> integers;
  const Vector shifted = hn::MulAdd(x, splat(std::numbers::log2e_v<float>), splat(rounding_shift));
  const Vector n = hn::Sub(shifted, splat(rounding_shift));
  const Vector r = hn::NegMulAdd(n, splat(-2.12194440e-4F), hn::NegMulAdd(n, splat(0.693359375F), x));
  const Vector series = horner(r, 0.00829022952F, 0.0418983907F, 0.166676401F, 0.499991461F, 0.999999705F, 1.0F);
  const auto exponent = hn::ShiftLeft<23>(hn::BitCast(integers, shifted));
  const Vector scaled = hn::BitCast(Floats(), hn::Add(hn::BitCast(integers, series), exponent));
  // Adding x passes a NaN on.
  const Vector beyond = hn::Add(hn::Abs(x), splat(std::numeric_limits<float>::infinity()));
  return hn::IfThenZeroElse(hn::Lt(x, splat(-87.3F)), hn::IfThenElse(hn::Lt(x, splat(88.72F)), scaled, beyond));
}

HWY_INLINE Vector over_one_plus_exp(Vector numerator, Vector exponent) {
  return hn::Div(numerator, hn::Add(splat(1), exponential(exponent)));
}

// Near 0, where 1 - 2 / (1 + e^2x) cancels, Taylor's series takes over.
HWY_INLINE Vector hyperbolic_tangent(Vector x) {
  const Vector series =
      hn::Mul(x, horner(hn::Mul(x, x), -1382.0F / 155925, 62.0F / 2835, -17.0F / 315, 2.0F / 15, -1.0F / 3, 1.0F));
  return hn::IfThenElse(hn::Lt(hn::Abs(x), splat(0.4F)), series,
                        hn::Sub(splat(1), over_one_plus_exp(splat(2), hn::Add(x, x))));
}

// erfc comes from formula 7.1.26 of Abramowitz and Stegun, which is within 1.5e-7.
HWY_INLINE Vector gaussian_unit(Vector x) {
  const Vector z = hn::Mul(hn::Abs(x), splat(std::numbers::sqrt2_v<float> / 2));
  const Vector t = hn::Div(splat(1), hn::MulAdd(z, splat(0.3275911F), splat(1)));
  const Vector series = horner(t, 1.061405429F, -1.453152027F, 1.421413741F, -0.284496736F, 0.254829592F);
  const Vector tail = hn::Mul(hn::Mul(hn::Mul(t, splat(0.5F)), series), exponential(hn::Neg(hn::Mul(z, z))));
  return hn::Mul(x, hn::IfThenElse(hn::Lt(x, splat(0)), tail, hn::Sub(splat(1), tail)));
}

template <OpKind op>
HWY_INLINE Vector unary(Vector x) {
  if constexpr (op == OpKind::round_int8 || op == OpKind::round_uint8) {
    constexpr float lowest = op == OpKind::round_int8 ? -128 : 0;
    const Vector inside = clamp(hn::IfThenZeroElse(hn::IsNaN(x), x), splat(lowest), splat(lowest + 255));
    return hn::Sub(hn::Add(inside, splat(rounding_shift)), splat(rounding_shift));
  }
  if constexpr (op == OpKind::abs) return hn::Abs(x);
  if constexpr (op == OpKind::floor) return hn::Floor(x);
  if constexpr (op == OpKind::sqrt) return hn::Sqrt(x);
  if constexpr (op == OpKind::rsqrt) return hn::Div(splat(1), hn::Sqrt(x));
  if constexpr (op == OpKind::exp) return exponential(x);
  if constexpr (op == OpKind::tanh) return hyperbolic_tangent(x);
  if constexpr (op == OpKind::logistic) return over_one_plus_exp(splat(1), hn::Neg(x));
  if constexpr (op == OpKind::swish) return over_one_plus_exp(x, hn::Neg(x));
  if constexpr (op == OpKind::gelu) return gaussian_unit(x);
  // (1 + tanh(u)) / 2 is logistic(2 u).
  return over_one_plus_exp(x, hn::Mul(x, horner(hn::Mul(x, x), -1.5957691216F * 0.044715F, -1.5957691216F)));
}

template <OpKind op>
HWY_INLINE Vector binary(Vector x, Vector y) {
  if constexpr (op == OpKind::add) return hn::Add(x, y);
  if constexpr (op == OpKind::sub) return hn::Sub(x, y);
  if constexpr (op == OpKind::mul) return hn::Mul(x, y);
  if constexpr (op == OpKind::div) return hn::Div(x, y);
  // A mask of all ones is a NaN.
  return hn::Or(op == OpKind::max ? hn::Max(x, y) : hn::Min(x, y), hn::VecFromMask(Floats(), hn::IsEitherNaN(x, y)));
}

}  // namespace stoker::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
