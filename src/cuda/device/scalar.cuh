// The elementwise ops, under the names that the Graph gives them.
#pragma once

#include "memory.cuh"

template <class T>
constexpr bool is_real = false;
template <>
inline constexpr bool is_real<float> = true;
template <>
inline constexpr bool is_real<double> = true;

constexpr float log2_of_e = 1.4426950408889634F;

#define UNARY(name, result) \
  template <class T>        \
  DEVICE T op_##name(T x) { \
    return result;          \
  }
#define BINARY(name, result)     \
  template <class T>             \
  DEVICE T op_##name(T x, T y) { \
    return result;               \
  }
#define COMPARISON(name, result)    \
  template <class T, class U>       \
  DEVICE bool op_##name(T x, U y) { \
    return result;                  \
  }

// clang-format off
UNARY(neg, -x)
UNARY(abs, x <= 0 ? 0 - x : x)
UNARY(sign, x != x ? x : T((x > 0) - (x < 0)))
UNARY(floor, floor(x))
UNARY(ceil, ceil(x))
UNARY(round, rint(x))
UNARY(exp, exp(x))
UNARY(expm1, expm1(x))
UNARY(log, log(x))
UNARY(log1p, log1p(x))
UNARY(sqrt, sqrt(x))
UNARY(rsqrt, rsqrt(x))
UNARY(sin, sin(x))
UNARY(cos, cos(x))
UNARY(tan, tan(x))
UNARY(asin, asin(x))
UNARY(acos, acos(x))
UNARY(atan, atan(x))
UNARY(sinh, sinh(x))
UNARY(cosh, cosh(x))
UNARY(tanh, tanh(x))
UNARY(asinh, asinh(x))
UNARY(acosh, acosh(x))
UNARY(atanh, atanh(x))
UNARY(erf, erf(x))
UNARY(erfc, erfc(x))
UNARY(logical_not, !x)
UNARY(logistic, 1 / (1 + exp(-x)))
DEVICE float op_logistic(float x) { return fast_reciprocal(1 + fast_exp2(-log2_of_e * x)); }
UNARY(swish, x * op_logistic(x))
UNARY(gelu, T(0.5) * x * (1 + erf(x * T(0.70710678118654752))))
// (1 + tanh(u)) / 2 is logistic(2 u).
UNARY(gelu_tanh, x * op_logistic(T(1.5957691216057308) * (x + T(0.044715) * x * x * x)))

BINARY(add, x + y)
BINARY(sub, x - y)
BINARY(mul, x * y)
BINARY(div, x / y)
BINARY(atan2, atan2(x, y))
BINARY(max, x > y || x != x ? x : y)
BINARY(min, x < y || x != x ? x : y)
DEVICE float op_max(float x, float y) { return max_or_nan(x, y); }
DEVICE float op_min(float x, float y) { return min_or_nan(x, y); }
BINARY(logical_and, x && y)
BINARY(logical_or, x || y)

COMPARISON(equal, x == y)
COMPARISON(not_equal, x != y)
COMPARISON(less, x < y)
COMPARISON(less_equal, x <= y)
// clang-format on

template <class T>
DEVICE T op_select(bool condition, T x, T y) {
  return condition ? x : y;
}

template <class T>
DEVICE T op_rem(T x, T y) {
  if constexpr (is_real<T>) {
    return fmod(x, y);
  } else {
    return x % y;
  }
}

template <class T>
DEVICE T op_floor_mod(T x, T y) {
  const T remainder = op_rem(x, y);
  return remainder != 0 && (remainder < 0) != (y < 0) ? remainder + y : remainder;
}

template <class T>
DEVICE T op_floor_div(T x, T y) {
  if constexpr (is_real<T>) {
    return floor(x / y);
  } else {
    return y == 0 ? 0 : x / y - (x % y != 0 && (x < 0) != (y < 0));
  }
}

template <class T>
DEVICE T op_pow(T x, T y) {
  if constexpr (is_real<T>) {
    return pow(x, y);
  } else {
    uint64 result = 1;
    for (uint64 square = x; y > 0; y /= 2, square *= square) result *= y % 2 == 1 ? square : 1;
    return result;
  }
}

// A float becomes a narrow integer by way of 64 bits, as on the CPU.
template <class To, class From>
DEVICE To op_cast(From x) {
  if constexpr (is_real<From> && !is_real<To> && sizeof(To) < 8 && To(2) != To(1)) {
    return static_cast<To>(static_cast<int64>(x));
  } else {
    return static_cast<To>(x);
  }
}

// The float nearest to x that the short type holds.
template <class Short, class From>
DEVICE float rounded(From x) {
  Short stored;
  assign(stored, static_cast<float>(x));
  return widen(stored);
}

DEVICE float op_round_int8(float x) { return rounded<int8>(x); }
DEVICE float op_round_uint8(float x) { return rounded<uint8>(x); }
DEVICE float op_round_float8(float x) { return rounded<float8>(x); }
