#include "ir/axes.h"
#include "ir/match.h"
#include "passes/rules.h"

namespace stoker {
namespace {

// Such a product is better off alone, with the activation or the store in its epilogue.
bool ends_in_epilogue(Value value) {
  return value.is_output() || std::ranges::any_of(value.consumers(), [](const Op* op) {
           return keeps_order(*op) ? ends_in_epilogue(op->result()) : is_unary(op->kind()) || op->kind() == OpKind::max;
         });
}

bool can_merge(const Op& op) {
  const auto is_constant = [](Value x) { return constant_of(x) != nullptr; };
  return op.kind() == OpKind::dense && !op.origin().off_gpu && std::ranges::all_of(part(op.inputs(), 1), is_constant) &&
         !ends_in_epilogue(op.result());
}

// x A + a, x B + b -> slices of x [A B] + [a b]
void merge(Graph& graph, const std::vector<Op*>& siblings) {
  Builder b(graph, *siblings[0]);
  Values weights;
  Values biases;
  bool any_bias = false;
  for (const Op* op : siblings) {
    const Value bias = op->optional_input(2);
    any_bias = any_bias || bias;
    // Copies of the constants, since those of a later sibling may be defined after the first.
    weights.push_back(b.constant(*constant_of(op->input(1))));
    biases.push_back(bias ? b.constant(*constant_of(bias)) : b.full({op->result().dtype(), {op->result().dim(-1)}}, 0));
  }
  const Value bias = b.concat(biases, 0);
  const Value wide = b.dense(siblings[0]->input(0), b.concat(weights, 1), any_bias ? bias : Value());
  graph.erase_if_unused(bias);
  Dim start = 0;
  for (Op* op : siblings) {
    const Value result = op->result();
    graph.replace_uses(result, Builder(graph, *op).slice_axis(wide, wide.rank() - 1, start, result.dim(-1)));
    start += result.dim(-1);
    graph.erase_if_unused(result);
  }
}

}  // namespace

void merge_siblings(Graph& graph) {
  std::map<int, std::vector<Op*>> by_input;
  for (Op* op : graph.ops()) {
    if (can_merge(*op)) by_input[op->input(0).id()].push_back(op);
  }
  for (const auto& [input, siblings] : by_input) {
    if (siblings.size() > 1) merge(graph, siblings);
  }
}

}  // namespace stoker
