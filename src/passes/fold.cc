#include <algorithm>

#include <map>
#include "base/dtype.h"
#include "base/limits.h"
#include "base/mapped_file.h"
#include "eval/evaluate.h"
#include "eval/known.h"
#include "ir/match.h"
#include "passes/rules.h"

namespace stoker {
namespace {

// An op of constants becomes a constant, unless that would be much larger than they are. A broadcast stays, since it
// costs nothing and says along which axes a value varies.
Value fold_constants(const Op& op, Builder& b) {
  constexpr int64_t always_folded = 1 << 16;
  if (op.kind() == OpKind::constant || (op.kind() == OpKind::broadcast && !keeps_order(op))) return {};
  std::map<const Tensor*, int64_t> sizes;  // of each constant once, however often it is read
  int64_t largest = 0;
  for (const Value input : op.inputs()) {
    const Op* broadcast = input.producer(OpKind::broadcast);
    const Tensor* tensor = constant_of(broadcast != nullptr ? broadcast->input(0) : input);
    if (tensor == nullptr || !is_static(input.shape())) return {};
    sizes[tensor] = tensor->size();
    largest = std::max(largest, product(input.shape()).value());
  }
  if (mentions_sizes(op)) return {};
  largest = std::max(largest, product(op.result().shape()).value());
  int64_t stored = 0;
  for (const auto& [tensor, size] : sizes) stored += size;
  if (largest > std::max({always_folded, stored, std::min(limits::most_growth * stored, limits::most_grown_elements)}))
    return {};
  std::vector<Tensor> inputs;
  for (const Value input : op.inputs()) {
    const Op& source = *input.producer();
    inputs.push_back(source.inputs().empty() ? source.get<Tensor>()
                                             : evaluate(source, {constant_of(source.input(0)), 1}));
  }
  const Value folded = b.constant(evaluate(op, inputs));
  std::ranges::for_each(inputs, release_pages);
  return folded;
}

// A value without elements needs no computing.
Value fold_empty(const Op& op, Builder& b) {
  const Value result = op.result();
  if (std::ranges::count(result.shape(), Dim(0)) == 0 || is_complex(result.dtype()) ||
      constant_of(before_broadcast(result)) != nullptr)
    return {};
  return b.full(result.type(), 0);
}

}  // namespace

Rules folding_rules() { return {fold_constants, fold_empty}; }

void fold_sizes(Graph& graph) {
  KnownValues known;
  const Rule to_sizes = [&](const Op& op, Builder& b) {
    const Value result = op.result();
    const std::optional<Shape> elements = op.inputs().empty() ? std::nullopt : known.sizes(result);
    if (!elements || (result.dtype() == DType::boolean && !is_static(*elements))) return Value();
    return b.sizes(result.dtype(), evaluate(result.shape()), *elements);
  };
  rewrite(graph, {to_sizes});
}

}  // namespace stoker
