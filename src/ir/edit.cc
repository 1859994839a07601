#include "stoker/graph/edit.h"

#include "base/fail.h"
#include "ir/axes.h"

namespace stoker {
namespace {

// Fails unless `second` reads the results of `first`, nothing else, and is alone in using them.
void require_chain(const Graph& graph, const Op& first, const Op& second) {
  graph.require(first);
  graph.require(second);
  const auto is_private = [&](Value result) {
    return !result.is_output() && std::ranges::count(result.consumers(), &second) == result.consumers().size();
  };
  const auto comes_from_first = [&](Value input) { return input.producer() == &first; };
  if (second.inputs().empty() || !std::ranges::all_of(first.results(), is_private) ||
      !std::ranges::all_of(second.inputs(), comes_from_first)) {
    fail(ErrorKind::usage, "invalid edit: op {} does not feed op {} and it alone", first.id(), second.id());
  }
}

void require_pass_through(const Graph& graph, const Op& op) {
  graph.require(op);
  if (op.inputs().size() == 1 && op.results().size() == 1) return;
  fail(ErrorKind::usage, "invalid edit: op {} has {} inputs and {} results, not one of each", op.id(),
       op.inputs().size(), op.results().size());
}

}  // namespace

void remove_preceding(Graph& graph, Op& removed, Op& kept) {
  require_chain(graph, removed, kept);
  for (const Value between : Values(removed.results())) graph.erase(between);
  for (const Value input : removed.inputs()) graph.add_consumer(kept, input);
  graph.erase(removed);
}

void remove_following(Graph& graph, Op& removed, Op& kept) {
  require_chain(graph, kept, removed);
  for (const Value between : Values(kept.results())) graph.erase(between);
  for (const Value result : Values(removed.results())) graph.set_producer(kept, result);
  graph.erase(removed);
}

void bypass_keeping_input(Graph& graph, Op& op) {
  require_pass_through(graph, op);
  graph.replace_uses(op.result(), op.input(0));
  graph.erase(op.result());
  graph.erase(op);
}

void bypass_keeping_output(Graph& graph, Op& op) {
  require_pass_through(graph, op);
  const Value input = op.input(0);
  Op* producer = input.producer();
  if (producer == nullptr || !input.has_one_use()) {
    fail(ErrorKind::usage, "invalid edit: value {} has no producer, or more users than op {}", input.id(), op.id());
  }
  // The result takes the input's place among its producer's results.
  const Values results = producer->results();
  for (const Value result : results) graph.remove_producer(result);
  for (const Value result : results) graph.set_producer(*producer, result == input ? op.result() : result);
  graph.erase(input);
  graph.erase(op);
}

Value connect(Graph& graph, Op& from, Op& to, Type type) {
  graph.require(from);
  graph.require(to);
  if (!from.runs_before(to))
    fail(ErrorKind::usage, "invalid edit: op {} does not come before op {}", from.id(), to.id());
  const Value value = graph.new_value(std::move(type));
  graph.set_producer(from, value);
  graph.add_consumer(to, value);
  return value;
}

void erase_unused(Graph& graph) {
  for (const Op* op : graph.ops()) {
    if (!op->results().empty()) graph.erase_if_unused(op->result());
  }
}

std::optional<Dim> common_batch_size(const Graph& graph) {
  std::vector<bool> from_input(graph.value_limit());
  for (const Port& input : graph.inputs()) from_input[input.value.id()] = true;
  for (const Op* op : graph.ops()) {
    const bool depends = std::ranges::any_of(op->inputs(), [&](Value input) -> bool { return from_input[input.id()]; });
    for (const Value result : op->results()) from_input[result.id()] = depends;
  }
  std::optional<Dim> batch;
  for (const Value value : graph.values()) {
    if (!from_input[value.id()] || value.rank() == 0) continue;
    if (batch && *batch != value.dim(0)) return {};
    batch = value.dim(0);
  }
  return batch;
}

}  // namespace stoker
