// The dtypes, under the names that the Graph gives them.
#pragma once

using int8 = signed char;
using int16 = short;
using int32 = int;
using int64 = long long;
using uint8 = unsigned char;
using uint16 = unsigned short;
using uint32 = unsigned;
using uint64 = unsigned long long;
using float32 = float;
using float64 = double;

struct float8 {
  unsigned char bits;
};
struct half {
  unsigned short bits;
};
struct bfloat16 {
  unsigned short bits;
};
using float16 = half;

template <class A, class B>
constexpr bool is_same = false;
template <class A>
inline constexpr bool is_same<A, A> = true;

template <class T>
constexpr bool is_level = is_same<T, int8> || is_same<T, uint8>;

// What the tensor cores sum products of this type in.
template <bool of_levels>
struct Summing {
  using Type = float;
};
template <>
struct Summing<true> {
  using Type = int;
};
template <class Element>
using SumOf = typename Summing<is_level<Element>>::Type;
