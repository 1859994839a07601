#include <array>

#include "import/tf/rules.h"

namespace stoker::tf {
namespace {

using Write = Rule::Write;

Value assign(const Node& node, Builder& /*b*/) { return node.input(1); }

template <OpKind kind>
Value adjust(const Node& node, Builder& b) {
  return b.binary(kind, node.input(0), node.input(1));
}

// (variable, rate, gradient)
Value descend(const Node& node, Builder& b) { return b.sub(node.input(0), b.mul(node.input(2), node.input(1))); }

Value is_initialized(const Node& /*node*/, Builder& b) { return b.scalar(DType::boolean, 1); }

constexpr auto rules = std::to_array<Rule>({
    {.op = "ApplyGradientDescent", .lower = descend, .write = Write::modifies},
    {.op = "Assign", .lower = assign, .write = Write::replaces},
    {.op = "AssignAdd", .lower = adjust<OpKind::add>, .write = Write::modifies},
    {.op = "AssignAddVariableOp", .lower = adjust<OpKind::add>, .write = Write::modifies},
    {.op = "AssignSub", .lower = adjust<OpKind::sub>, .write = Write::modifies},
    {.op = "AssignSubVariableOp", .lower = adjust<OpKind::sub>, .write = Write::modifies},
    {.op = "AssignVariableOp", .lower = assign, .write = Write::replaces},
    {"IsVariableInitialized", is_initialized},
    {.op = "ResourceApplyGradientDescent", .lower = descend, .write = Write::modifies},
    {"VarIsInitializedOp", is_initialized},
});

}  // namespace

std::span<const Rule> state_rules() { return rules; }

}  // namespace stoker::tf
