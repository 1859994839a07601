#include "stoker/graph/verify.h"

#include <algorithm>

#include "base/fail.h"
#include "ir/match.h"
#include "ir/shape_rules.h"

namespace stoker {
namespace {

// Symbolic sizes may be spelled differently and still be equal in every call that passes the assumptions.
bool compatible(const Type& a, const Type& b) {
  return a.dtype == b.dtype && std::ranges::equal(a.shape, b.shape, [](const Dim& x, const Dim& y) {
           return x == y || !(x - y).is_static();
         });
}

void verify_opaque(const Op& op) {
  const auto* loop = std::get_if<WhileLoop>(&op.attributes());
  const auto* call = std::get_if<HostCall>(&op.attributes());
  const std::vector<Region> regions = regions_of(op.attributes());
  if (op.kind() == OpKind::host ? call == nullptr || !call->kernel
                                : regions.empty() || (loop != nullptr) != (op.kind() == OpKind::while_loop)) {
    fail(ErrorKind::internal, "it has nothing to run");
  }
  const int lists = loop != nullptr ? loop->list_count : 0;
  for (const Region& region : regions) {
    verify(*region);
    const bool decides =
        !op.inputs().empty() && op.input(0).type() == Type{loop != nullptr ? DType::boolean : DType::int32, {}};
    if (!decides || lists < 0 || std::ssize(region->inputs()) != std::ssize(op.inputs()) - 1 - lists ||
        std::ssize(region->outputs()) != std::ssize(op.results()) + (loop != nullptr ? 1 + lists : 0)) {
      fail(ErrorKind::internal, "its operands and results do not match its region's");
    }
  }
}

void verify_op(const Op& op, const std::vector<bool>& defined) {
  for (const Value input : op.inputs()) {
    if (!defined.at(input.id())) fail(ErrorKind::internal, "it reads a value that is not defined before it");
    if (std::ranges::count(input.consumers(), &op) != std::ranges::count(op.inputs(), input)) {
      fail(ErrorKind::internal, "it is not on record as a consumer of its operand");
    }
  }
  if (is_opaque(op.kind())) return verify_opaque(op);
  for (const Region& region : regions_of(op.attributes())) verify(*region);
  if (op.results().size() != 1) fail(ErrorKind::internal, "it has {} results, not one", op.results().size());
  const auto [type, assumptions] = infer(op.kind(), op.attributes(), op.inputs(), op.result().type());
  if (!compatible(type, op.result().type())) fail(ErrorKind::internal, "its shape rule gives {}", type);
  for (const Assumption& assumption : assumptions) {
    const bool decided = assumption.left.is_static() && assumption.right.is_static();
    if (decided && !assumption.holds({})) fail(ErrorKind::internal, "it needs {}", assumption);
  }
}

}  // namespace

void verify(const Graph& graph) {
  std::vector<bool> defined(graph.value_limit());
  for (const Value argument : graph.arguments()) defined[argument.id()] = true;
  for (const Op* op : graph.ops()) {
    try {
      verify_op(*op, defined);
    } catch (const Error& error) {
      fail(ErrorKind::model, "op {} ({}, from {}) is invalid: {}", op->id(), name_of(op->kind()), op->source(),
           error.what());
    }
    for (const Value result : op->results()) defined[result.id()] = true;
  }
  for (const Value result : graph.results()) {
    if (!defined.at(result.id()))
      fail(ErrorKind::model, "value {} leaves the graph, and nothing computes it", result.id());
  }
}

}  // namespace stoker
