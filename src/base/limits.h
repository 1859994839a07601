#pragma once

#include <cstdint>

#include "stoker/tensor.h"

/// Bounds far above any real model, which keep a small file from asking for endless time or memory. docs/limits.md
/// states them.
namespace stoker::limits {

constexpr int deepest_call = 200;
/// A loop whose values change shape tries its body again, so the tries of nested loops multiply.
constexpr int most_loop_lowerings = 1024;
/// Of the arrays and maps in a .stoker file's manifest. A graph within another takes fewer than eight.
constexpr int deepest_manifest = 8 * deepest_call;
/// With every call inlined.
constexpr std::int64_t most_nodes = 1'000'000;
constexpr int highest_rank = 254;
constexpr std::int64_t most_elements = std::int64_t{1} << 48;
/// Of a tensor that a file describes without holding its elements.
constexpr std::int64_t most_unstored_bytes = std::int64_t{1} << 30;

/// What is computed from constants before a model runs may outgrow them by a factor, and by a flat amount.
constexpr std::int64_t most_growth = 16;
constexpr std::int64_t most_grown_elements = std::int64_t{1} << 25;

/// Of one symbolic size: the factors in all its terms, and the characters that spell a quotient or an extreme.
constexpr std::int64_t most_factors = 4096;
constexpr std::int64_t longest_spelling = 1 << 16;

/// Room for a tensor that a file gives as a repeated value or as a few of its elements.
Tensor unstored_tensor(DType dtype, Extents shape);

}  // namespace stoker::limits
