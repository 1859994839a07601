#pragma once

#include <random>

#include "support/sketch.h"

namespace stoker::testing {

/// Seeded choices that are the same with every standard library.
class Dice {
 public:
  explicit Dice(unsigned seed) : engine_(seed) {}

  int below(std::size_t count) { return static_cast<int>(engine_() % count); }
  template <class T>
  T one_of(const std::vector<T>& items) {
    return items[below(items.size())];
  }

 private:
  std::mt19937 engine_;
};

/// Some twenty layers over float32 matrices with n rows, which share operands and keep values near 1.
Graph random_graph(unsigned seed);

}  // namespace stoker::testing
