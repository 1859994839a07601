#pragma once

#include <cstdint>
#include <unordered_map>

#include "formats/tf_model.h"

namespace stoker::tf {

/// Counts what inlining would make before anything is made, since calls multiply.
class InliningBudget {
 public:
  explicit InliningBudget(const GraphDef& graph) : graph_(graph) {}

  /// Adds a node of the top level, with all that it calls. Fails past the limits, and on recursion.
  void spend_on(const NodeDef& node);

 private:
  struct Cost {
    std::int64_t nodes = 0;
    int depth = 0;
  };

  Cost cost_of(const NodeDef& node, int depth);
  Cost cost_of_function(const std::string& name, int depth);

  const GraphDef& graph_;
  /// Empty while the function is being counted.
  std::unordered_map<const FunctionDef*, std::optional<Cost>> costs_;
  std::int64_t spent_ = 0;
};

}  // namespace stoker::tf
