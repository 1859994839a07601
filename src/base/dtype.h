#pragma once

#include <cstdint>
#include <type_traits>

#include "base/fail.h"
#include "base/half.h"
#include "stoker/tensor.h"

namespace stoker {

using std::int64_t;

constexpr bool is_float(DType dtype) { return dtype >= DType::float8 && dtype <= DType::float64; }
constexpr bool is_integer(DType dtype) { return dtype >= DType::int8 && dtype <= DType::uint64; }
constexpr bool is_unsigned(DType dtype) { return dtype >= DType::uint8 && dtype <= DType::uint64; }
constexpr bool is_complex(DType dtype) { return dtype == DType::complex64 || dtype == DType::complex128; }
/// Strings and complex numbers can be moved about, but only host ops compute with them.
constexpr bool is_host_only(DType dtype) { return dtype >= DType::string; }
constexpr bool is_short_float(DType dtype) { return dtype >= DType::float8 && dtype <= DType::bfloat16; }

/// Calls `visit(std::type_identity<T>{})` with the C++ type of a number or bool.
template <class Visit>
decltype(auto) visit_dtype(DType dtype, Visit visit) {
  switch (dtype) {
    case DType::boolean: return visit(std::type_identity<bool>{});
    case DType::int8: return visit(std::type_identity<std::int8_t>{});
    case DType::int16: return visit(std::type_identity<std::int16_t>{});
    case DType::int32: return visit(std::type_identity<std::int32_t>{});
    case DType::int64: return visit(std::type_identity<std::int64_t>{});
    case DType::uint8: return visit(std::type_identity<std::uint8_t>{});
    case DType::uint16: return visit(std::type_identity<std::uint16_t>{});
    case DType::uint32: return visit(std::type_identity<std::uint32_t>{});
    case DType::uint64: return visit(std::type_identity<std::uint64_t>{});
    case DType::float8: return visit(std::type_identity<Float8>{});
    case DType::float16: return visit(std::type_identity<Half>{});
    case DType::bfloat16: return visit(std::type_identity<BFloat16>{});
    case DType::float32: return visit(std::type_identity<float>{});
    case DType::float64: return visit(std::type_identity<double>{});
    default: fail(ErrorKind::unsupported, "found {} where real numbers are needed", dtype);
  }
}

}  // namespace stoker
