#include "import/tf/inlining.h"

#include <algorithm>
#include <ranges>

#include "base/fail.h"
#include "base/limits.h"

namespace stoker::tf {
namespace {

// The op itself may be a function.
std::vector<std::string> names_in(const NodeDef& node) {
  std::vector<std::string> names{node.op};
  for (const Attribute& attribute : std::views::values(node.attributes)) {
    if (const auto* function = std::get_if<FunctionName>(&attribute)) names.push_back(function->name);
    if (const auto* functions = std::get_if<std::vector<FunctionName>>(&attribute))
      std::ranges::transform(*functions, std::back_inserter(names), &FunctionName::name);
  }
  return names;
}

void require_within_limits(const std::string& name, std::int64_t nodes, int depth) {
  if (depth > limits::deepest_call)
    fail(ErrorKind::unsupported, "calls nest past the limit of {} at {}", limits::deepest_call, name);
  if (nodes > limits::most_nodes)
    fail(ErrorKind::unsupported, "with its calls inlined, the graph grows past the limit of {} nodes at {}",
         limits::most_nodes, name);
}

}  // namespace

void InliningBudget::spend_on(const NodeDef& node) {
  const Cost cost = cost_of(node, 0);
  require_within_limits(node.name, spent_ += cost.nodes, cost.depth);
}

InliningBudget::Cost InliningBudget::cost_of(const NodeDef& node, int depth) {
  Cost cost{1};
  for (const std::string& name : names_in(node)) {
    const Cost callee = cost_of_function(name, depth + 1);
    cost = {cost.nodes + callee.nodes, std::max(cost.depth, callee.depth)};
  }
  return cost;
}

InliningBudget::Cost InliningBudget::cost_of_function(const std::string& name, int depth) {
  const auto function = graph_.functions.find(name);
  if (function == graph_.functions.end()) return {};
  const auto [known, is_new] = costs_.try_emplace(&function->second);
  std::optional<Cost>& total = known->second;
  if (total) return *total;
  if (!is_new) fail(ErrorKind::unsupported, "the function {} calls itself; write the recursion as a loop", name);
  require_within_limits(name, 0, depth);
  Cost cost{0, 1};
  for (const NodeDef& node : std::views::values(function->second.nodes)) {
    const Cost own = cost_of(node, depth);
    cost = {cost.nodes + own.nodes, std::max(cost.depth, own.depth + 1)};
    require_within_limits(name, cost.nodes, cost.depth);
  }
  return total.emplace(cost);
}

}  // namespace stoker::tf
