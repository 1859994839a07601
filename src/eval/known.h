#pragma once

#include <optional>
#include <unordered_map>

#include "stoker/graph/graph.h"

namespace stoker {

/// Works out, on demand, what a value holds before the model runs. Answers are remembered, and the graph is left alone.
class KnownValues {
 public:
  /// The value, if it depends on neither an input nor a named size, and is within the limits on growth.
  std::optional<Tensor> tensor(Value value);

  /// The elements of a small integer or bool value in row-major order, if they depend on named sizes at most. This is
  /// what carries a shape through `Shape -> StridedSlice -> Pack`.
  std::optional<Shape> sizes(Value value);

  /// From now on, what is known of `original` is known of `value` too.
  void equate(Value value, Value original) { known_[value.id()] = learn(original); }

 private:
  struct Knowledge {
    std::optional<Tensor> tensor;
    std::optional<Shape> sizes;  // only where there is no tensor
  };

  const Knowledge& learn(Value value);
  bool can_afford(const Op& op);
  Knowledge derive(const Op& op);
  std::optional<Shape> derive_sizes(const Op& op);

  std::unordered_map<int, Knowledge> known_;
  std::int64_t given_elements_ = 0;
  std::int64_t computed_elements_ = 0;
};

/// Whether the op's result type or attributes depend on a named size.
bool mentions_sizes(const Op& op);

/// Whether a value is of the kind that `KnownValues::sizes` follows.
bool may_hold_sizes(Value value);

}  // namespace stoker
