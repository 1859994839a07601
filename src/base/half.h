#pragma once

#include <bit>
#include <cstdint>

namespace stoker {

/// IEEE binary16. Conversions round to nearest even and are free of calls, so that loops over them vectorize.
struct Half {
  std::uint16_t bits;

  Half() = default;
  explicit Half(float value) {
    const auto word = std::bit_cast<std::uint32_t>(value);
    const std::uint32_t magnitude = word & 0x7FFFFFFFU;
    // Adding 0.5 leaves a subnormal's ten bits, rounded, at the bottom of the mantissa.
    const std::uint32_t subnormal = std::bit_cast<std::uint32_t>(std::bit_cast<float>(magnitude) + 0.5F) - 0x3F000000U;
    const std::uint32_t normal = (magnitude - 0x38000000U + 0xFFFU + ((magnitude >> 13) & 1U)) >> 13;
    const std::uint32_t finite = magnitude < 0x38800000U ? subnormal : normal;
    const std::uint32_t special = magnitude > 0x7F800000U ? 0x7E00U : 0x7C00U;
    bits = static_cast<std::uint16_t>((magnitude >= 0x47800000U ? special : finite) | ((word >> 16) & 0x8000U));
  }
  explicit operator float() const {
    const std::uint32_t magnitude = (bits & 0x7FFFU) << 13;
    const auto finite = std::bit_cast<std::uint32_t>(std::bit_cast<float>(magnitude) * 0x1p112F);
    const std::uint32_t word = magnitude >= 0x0F800000U ? magnitude | 0x7F800000U : finite;
    return std::bit_cast<float>(word | ((bits & 0x8000U) << 16));
  }
};

/// The upper half of a float.
struct BFloat16 {
  std::uint16_t bits;

  BFloat16() = default;
  explicit BFloat16(float value) {
    const auto word = std::bit_cast<std::uint32_t>(value);
    const bool is_nan = (word & 0x7FFFFFFFU) > 0x7F800000U;
    bits = static_cast<std::uint16_t>((is_nan ? word | 0x400000U : word + 0x7FFFU + ((word >> 16) & 1U)) >> 16);
  }
  explicit operator float() const { return std::bit_cast<float>(static_cast<std::uint32_t>(bits) << 16); }
};

/// Four bits of exponent and three of mantissa, with no infinity. What is too large becomes the largest.
struct Float8 {
  std::uint8_t bits;

  Float8() = default;
  explicit Float8(float value) {
    const auto word = std::bit_cast<std::uint32_t>(value);
    const std::uint32_t magnitude = word & 0x7FFFFFFFU;
    const std::uint32_t subnormal =
        std::bit_cast<std::uint32_t>(std::bit_cast<float>(magnitude) + 0x1p14F) - 0x46800000U;
    const std::uint32_t normal = (magnitude - 0x3C000000U + 0x7FFFFU + ((magnitude >> 20) & 1U)) >> 20;
    const std::uint32_t finite = magnitude < 0x3C800000U ? subnormal : normal < 0x7EU ? normal : 0x7EU;
    bits = static_cast<std::uint8_t>((magnitude > 0x7F800000U ? 0x7FU : finite) | ((word >> 24) & 0x80U));
  }
  explicit operator float() const {
    const std::uint32_t magnitude = bits & 0x7FU;
    const auto subnormal = std::bit_cast<std::uint32_t>(static_cast<float>(magnitude) * 0x1p-9F);
    const std::uint32_t finite = magnitude < 8 ? subnormal : (magnitude << 20) + 0x3C000000U;
    return std::bit_cast<float>((magnitude == 0x7FU ? 0x7FC00000U : finite) | ((bits & 0x80U) << 24));
  }
};

constexpr double largest_half = 65504;
constexpr double largest_float8 = 448;

}  // namespace stoker
