#pragma once

#include <cstdint>

namespace stoker {

/// How many parts of `each` it takes to cover `total`.
constexpr std::int64_t count_of(std::int64_t total, std::int64_t each) { return (total + each - 1) / each; }

constexpr std::int64_t round_up(std::int64_t value, std::int64_t multiple) {
  return count_of(value, multiple) * multiple;
}

}  // namespace stoker
