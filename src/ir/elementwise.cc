#include "ir/elementwise.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <limits>
#include <numbers>
#include <utility>

#include "base/convert.h"

namespace stoker {
namespace {

template <class T>
struct Arrays {
  std::span<const void* const> operands;
  void* result;
  int64_t count;

  const T* operand(int index) const { return static_cast<const T*>(operands[index]); }

  template <class Function>
  void map(Function function) const {
    if constexpr (std::is_invocable_v<Function, T>) {
      std::transform(operand(0), operand(0) + count, static_cast<T*>(result), function);
    } else {
      using Result = std::invoke_result_t<Function, T, T>;
      std::transform(operand(0), operand(0) + count, operand(1), static_cast<Result*>(result), function);
    }
  }
};

template <class T>
T floor_mod_of(T remainder, T divisor) {
  return remainder != 0 && (remainder < T{0}) != (divisor < T{0}) ? remainder + divisor : remainder;
}

template <class T>
T nearest_within(T x, T lowest, T highest) {
  return std::nearbyint(std::clamp(std::isnan(x) ? T{0} : x, lowest, highest));
}

template <class T>
void apply_to_floats(OpKind kind, const Arrays<T>& arrays) {
  constexpr T half = 0.5;
  switch (kind) {
    case OpKind::neg: return arrays.map([](T x) { return -x; });
    case OpKind::abs: return arrays.map([](T x) { return std::abs(x); });
    case OpKind::sign: return arrays.map([](T x) { return std::isnan(x) ? x : static_cast<T>((x > 0) - (x < 0)); });
    case OpKind::floor: return arrays.map([](T x) { return std::floor(x); });
    case OpKind::ceil: return arrays.map([](T x) { return std::ceil(x); });
    case OpKind::round: return arrays.map([](T x) { return std::nearbyint(x); });
    case OpKind::round_int8: return arrays.map([](T x) { return nearest_within<T>(x, -128, 127); });
    case OpKind::round_uint8: return arrays.map([](T x) { return nearest_within<T>(x, 0, 255); });
    case OpKind::round_float8:
      return arrays.map([](T x) { return static_cast<T>(static_cast<float>(Float8(static_cast<float>(x)))); });
    case OpKind::exp: return arrays.map([](T x) { return std::exp(x); });
    case OpKind::expm1: return arrays.map([](T x) { return std::expm1(x); });
    case OpKind::log: return arrays.map([](T x) { return std::log(x); });
    case OpKind::log1p: return arrays.map([](T x) { return std::log1p(x); });
    case OpKind::sqrt: return arrays.map([](T x) { return std::sqrt(x); });
    case OpKind::rsqrt: return arrays.map([](T x) { return 1 / std::sqrt(x); });
    case OpKind::sin: return arrays.map([](T x) { return std::sin(x); });
    case OpKind::cos: return arrays.map([](T x) { return std::cos(x); });
    case OpKind::tan: return arrays.map([](T x) { return std::tan(x); });
    case OpKind::asin: return arrays.map([](T x) { return std::asin(x); });
    case OpKind::acos: return arrays.map([](T x) { return std::acos(x); });
    case OpKind::atan: return arrays.map([](T x) { return std::atan(x); });
    case OpKind::sinh: return arrays.map([](T x) { return std::sinh(x); });
    case OpKind::cosh: return arrays.map([](T x) { return std::cosh(x); });
    case OpKind::tanh: return arrays.map([](T x) { return std::tanh(x); });
    case OpKind::asinh: return arrays.map([](T x) { return std::asinh(x); });
    case OpKind::acosh: return arrays.map([](T x) { return std::acosh(x); });
    case OpKind::atanh: return arrays.map([](T x) { return std::atanh(x); });
    case OpKind::erf: return arrays.map([](T x) { return std::erf(x); });
    case OpKind::erfc: return arrays.map([](T x) { return std::erfc(x); });
    case OpKind::logistic: return arrays.map([](T x) { return 1 / (1 + std::exp(-x)); });
    case OpKind::swish: return arrays.map([](T x) { return x / (1 + std::exp(-x)); });
    case OpKind::gelu:
      return arrays.map([](T x) { return half * x * std::erfc(-x * half * std::numbers::sqrt2_v<T>); });
    case OpKind::gelu_tanh:
      return arrays.map([](T x) {
        const T slope = std::numbers::sqrt2_v<T> * std::numbers::inv_sqrtpi_v<T>;
        return half * x * (1 + std::tanh(slope * (x + static_cast<T>(0.044715) * x * x * x)));
      });
    case OpKind::add: return arrays.map([](T x, T y) { return x + y; });
    case OpKind::sub: return arrays.map([](T x, T y) { return x - y; });
    case OpKind::mul: return arrays.map([](T x, T y) { return x * y; });
    case OpKind::div: return arrays.map([](T x, T y) { return x / y; });
    case OpKind::rem: return arrays.map([](T x, T y) { return std::fmod(x, y); });
    case OpKind::floor_div: return arrays.map([](T x, T y) { return std::floor(x / y); });
    case OpKind::floor_mod: return arrays.map([](T x, T y) { return floor_mod_of(std::fmod(x, y), y); });
    case OpKind::pow: return arrays.map([](T x, T y) { return std::pow(x, y); });
    case OpKind::atan2: return arrays.map([](T x, T y) { return std::atan2(x, y); });
    case OpKind::max: return arrays.map([](T x, T y) { return x > y || std::isnan(x) ? x : y; });
    case OpKind::min: return arrays.map([](T x, T y) { return x < y || std::isnan(x) ? x : y; });
    default: fail(ErrorKind::internal, "{} does not apply to floats", name_of(kind));
  }
}

// Unsigned arithmetic wraps around where signed arithmetic would be undefined.
template <class T>
auto bits(T x) {
  return static_cast<std::make_unsigned_t<T>>(x);
}

template <class T>
T quotient_of(T x, T y) {
  if (y == 0) fail(ErrorKind::input, "an integer was divided by zero");
  return std::is_signed_v<T> && y == static_cast<T>(-1) ? static_cast<T>(0 - bits(x)) : x / y;
}

template <class T>
T remainder_of(T x, T y) {
  return static_cast<T>(bits(x) - bits(quotient_of(x, y)) * bits(y));
}

template <class T>
T power_of(T base, T exponent) {
  if (std::cmp_less(exponent, 0)) fail(ErrorKind::input, "an integer was raised to a negative power");
  auto result = bits(T{1});
  for (auto square = bits(base); exponent > 0; exponent /= 2, square *= square) {
    if (exponent % 2 == 1) result *= square;
  }
  return static_cast<T>(result);
}

template <class T>
void apply_to_integers(OpKind kind, const Arrays<T>& arrays) {
  switch (kind) {
    case OpKind::neg: return arrays.map([](T x) { return static_cast<T>(0 - bits(x)); });
    case OpKind::abs: return arrays.map([](T x) { return std::cmp_less(x, 0) ? static_cast<T>(0 - bits(x)) : x; });
    case OpKind::sign: return arrays.map([](T x) { return static_cast<T>((x > 0) - std::cmp_less(x, 0)); });
    case OpKind::add: return arrays.map([](T x, T y) { return static_cast<T>(bits(x) + bits(y)); });
    case OpKind::sub: return arrays.map([](T x, T y) { return static_cast<T>(bits(x) - bits(y)); });
    case OpKind::mul: return arrays.map([](T x, T y) { return static_cast<T>(bits(x) * bits(y)); });
    case OpKind::div: return arrays.map([](T x, T y) { return quotient_of(x, y); });
    case OpKind::rem: return arrays.map([](T x, T y) { return remainder_of(x, y); });
    case OpKind::floor_div:
      return arrays.map([](T x, T y) {
        const T remainder = remainder_of(x, y);
        return static_cast<T>(quotient_of(x, y) - static_cast<T>(floor_mod_of(remainder, y) != remainder));
      });
    case OpKind::floor_mod: return arrays.map([](T x, T y) { return floor_mod_of(remainder_of(x, y), y); });
    case OpKind::pow: return arrays.map([](T x, T y) { return power_of(x, y); });
    case OpKind::max: return arrays.map([](T x, T y) { return std::max(x, y); });
    case OpKind::min: return arrays.map([](T x, T y) { return std::min(x, y); });
    default: fail(ErrorKind::internal, "{} does not apply to integers", name_of(kind));
  }
}

template <class T>
void apply(OpKind kind, const Arrays<T>& arrays) {
  switch (kind) {
    case OpKind::equal: return arrays.map([](T x, T y) { return x == y; });
    case OpKind::not_equal: return arrays.map([](T x, T y) { return x != y; });
    case OpKind::less: return arrays.map([](T x, T y) { return x < y; });
    case OpKind::less_equal: return arrays.map([](T x, T y) { return x <= y; });
    default: break;
  }
  if constexpr (std::is_floating_point_v<T>) {
    apply_to_floats(kind, arrays);
  } else if constexpr (!std::is_same_v<T, bool>) {
    apply_to_integers(kind, arrays);
  } else if (kind == OpKind::logical_not) {
    arrays.map([](T x) { return !x; });
  } else if (kind == OpKind::logical_and) {
    arrays.map([](T x, T y) { return x && y; });
  } else {
    arrays.map([](T x, T y) { return x || y; });
  }
}

// Computes in a wider dtype, a few elements at a time, and rounds or wraps the result.
void apply_widened(OpKind kind, DType dtype, std::span<const void* const> operands, void* result, int64_t count) {
  constexpr int64_t tile = 256;
  const DType wide = is_float(dtype) ? DType::float32 : DType::int64;
  const DType result_dtype = is_comparison(kind) ? DType::boolean : dtype;
  alignas(int64_t) std::array<std::array<std::byte, tile * sizeof(int64_t)>, 3> scratch{};
  const std::array<const void*, 2> widened{scratch[0].data(), scratch[1].data()};
  for (int64_t first = 0; first < count; first += tile) {
    const int64_t size = std::min(tile, count - first);
    for (std::size_t i = 0; i < operands.size(); ++i) {
      convert(dtype, static_cast<const std::byte*>(operands[i]) + first * size_of(dtype), wide, scratch[i].data(),
              size);
    }
    apply_elementwise(kind, wide, std::span(widened).first(operands.size()), scratch[2].data(), size);
    convert(is_comparison(kind) ? DType::boolean : wide, scratch[2].data(), result_dtype,
            static_cast<std::byte*>(result) + first * size_of(result_dtype), size);
  }
}

void select(DType dtype, std::span<const void* const> operands, void* result, int64_t count) {
  const auto choose = [&]<class T>(std::type_identity<T>) {
    const Arrays<T> arrays{operands, result, count};
    const auto* condition = static_cast<const bool*>(operands[0]);
    for (int64_t i = 0; i < count; ++i) static_cast<T*>(result)[i] = arrays.operand(condition[i] ? 1 : 2)[i];
  };
  if (dtype == DType::string) return choose(std::type_identity<std::string>{});
  if (dtype == DType::complex128) return choose(std::type_identity<std::array<double, 2>>{});
  visit_dtype(dtype == DType::complex64 ? DType::uint64 : dtype, choose);
}

}  // namespace

void apply_elementwise(OpKind kind, DType dtype, std::span<const void* const> operands, void* result, int64_t count) {
  if (kind == OpKind::select) return select(dtype, operands, result, count);
  switch (dtype) {
    case DType::boolean: return apply<bool>(kind, {operands, result, count});
    case DType::int32: return apply<std::int32_t>(kind, {operands, result, count});
    case DType::int64: return apply<int64_t>(kind, {operands, result, count});
    case DType::uint64: return apply<std::uint64_t>(kind, {operands, result, count});
    case DType::float32: return apply<float>(kind, {operands, result, count});
    case DType::float64: return apply<double>(kind, {operands, result, count});
    default: return apply_widened(kind, dtype, operands, result, count);
  }
}

OpKind combiner_of(Reducer reducer) {
  switch (reducer) {
    case Reducer::product: return OpKind::mul;
    case Reducer::max: return OpKind::max;
    case Reducer::min: return OpKind::min;
    case Reducer::all: return OpKind::logical_and;
    case Reducer::any: return OpKind::logical_or;
    default: return OpKind::add;
  }
}

Tensor identity_of(Reducer reducer, DType dtype) {
  if (reducer != Reducer::max && reducer != Reducer::min) {
    return make_scalar(dtype, reducer == Reducer::product || reducer == Reducer::all ? 1 : 0);
  }
  const bool lowest = reducer == Reducer::max;
  if (is_float(dtype)) return make_scalar(dtype, (lowest ? -1 : 1) * std::numeric_limits<double>::infinity());
  Tensor identity(dtype, {});
  visit_dtype(dtype, [&]<class T>(std::type_identity<T>) {
    identity.values<T>()[0] = lowest ? std::numeric_limits<T>::lowest() : std::numeric_limits<T>::max();
  });
  return identity;
}

}  // namespace stoker
