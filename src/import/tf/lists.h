#pragma once

#include "import/tf/item.h"

namespace stoker::tf {

/// How an op that takes or gives lists is lowered. The node's inputs are the values that hold `items`.
struct ListRule {
  std::string_view op;
  Items (*lower)(const Node&, const Items& items, Builder&);
  /// The names of its output arguments, with a space after each, where it has several.
  std::string_view output_args;
};

std::span<const ListRule> list_rules();
/// Null for any other op.
const ListRule* find_list_rule(std::string_view op);

}  // namespace stoker::tf
