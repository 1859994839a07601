#include "base/convert.h"

#include <algorithm>
#include <cmath>
#include <limits>
#include <utility>

namespace stoker {
namespace {

template <class T>
constexpr bool is_short = std::is_same_v<T, Float8> || std::is_same_v<T, Half> || std::is_same_v<T, BFloat16>;

template <class To, class From>
To convert_one(From value) {
  if constexpr (is_short<From>) {
    return convert_one<To>(static_cast<float>(value));
  } else if constexpr (is_short<To>) {
    return To(static_cast<float>(value));
  } else if constexpr (std::is_floating_point_v<From> && std::is_integral_v<To> && !std::is_same_v<To, bool>) {
    using Wide = std::conditional_t<std::is_same_v<To, std::uint64_t>, std::uint64_t, int64_t>;
    constexpr Wide lowest = std::numeric_limits<Wide>::min();
    constexpr Wide highest = std::numeric_limits<Wide>::max();
    if (std::isnan(value)) return 0;
    if (value <= static_cast<From>(lowest)) return static_cast<To>(lowest);
    return static_cast<To>(value >= static_cast<From>(highest) ? highest : static_cast<Wide>(value));
  } else {
    return static_cast<To>(value);
  }
}

template <class T>
Tensor copy_of(DType dtype, Extents shape, DType from, const std::vector<T>& values) {
  Tensor tensor(dtype, std::move(shape));
  if (tensor.size() != values.size()) fail(ErrorKind::internal, "{} values for {}", values.size(), describe(tensor));
  convert(from, values.data(), dtype, tensor.data(), tensor.size());
  return tensor;
}

}  // namespace

void convert(DType from, const void* source, DType to, void* target, int64_t count) {
  visit_dtype(from, [&]<class From>(std::type_identity<From>) {
    visit_dtype(to, [&]<class To>(std::type_identity<To>) {
      const auto* first = static_cast<const From*>(source);
      std::transform(first, first + count, static_cast<To*>(target), [](From x) { return convert_one<To>(x); });
    });
  });
}

Tensor well_formed(const Tensor& raw) {
  if (raw.is_on_gpu() || raw.dtype() == DType::string || raw.size() == 0) return raw;
  const std::span bytes(static_cast<const std::uint8_t*>(raw.data()), raw.byte_size());
  if (raw.dtype() == DType::boolean && std::ranges::max(bytes) > 1)
    return Tensor(DType::uint8, raw.shape(), bytes.data()).cast(DType::boolean);
  if (reinterpret_cast<std::uintptr_t>(bytes.data()) % size_of(raw.dtype()) == 0) return raw;
  Tensor aligned(raw.dtype(), raw.shape());
  std::ranges::copy(bytes, static_cast<std::uint8_t*>(aligned.data()));
  return aligned;
}

Tensor make_tensor(DType dtype, Extents shape, const std::vector<double>& values) {
  return copy_of(dtype, std::move(shape), DType::float64, values);
}

Tensor make_integers(DType dtype, Extents shape, const std::vector<int64_t>& values) {
  return copy_of(dtype, std::move(shape), DType::int64, values);
}

Tensor make_scalar(DType dtype, double value) { return make_tensor(dtype, {}, {value}); }

std::vector<double> to_doubles(const Tensor& tensor) {
  std::vector<double> values(tensor.size());
  convert(tensor.dtype(), tensor.data(), DType::float64, values.data(), tensor.size());
  return values;
}

std::vector<int64_t> to_integers(const Tensor& tensor) {
  std::vector<int64_t> values(tensor.size());
  convert(tensor.dtype(), tensor.data(), DType::int64, values.data(), tensor.size());
  return values;
}

double largest_magnitude(const Tensor& tensor) {
  // Magnitudes order as their bits do, and integers vectorize where a float maximum would not.
  constexpr std::int32_t infinity = 0x7F800000;
  const Tensor floats = tensor.cast(DType::float32);
  std::int32_t largest = 0;
  for (const float value : floats.values<float>()) {
    const std::int32_t magnitude = std::bit_cast<std::int32_t>(value) & 0x7FFFFFFF;
    largest = std::max(largest, magnitude > infinity ? 0 : magnitude);
  }
  return std::bit_cast<float>(largest);
}

}  // namespace stoker
