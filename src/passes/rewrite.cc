#include "stoker/graph/rewrite.h"

#include "base/fail.h"
#include "stoker/cancellation.h"

namespace stoker {
namespace {

// Applies one rule, and returns the op at which to go on if it fitted: the first new one, or else the next.
std::optional<Op*> try_rule(const Rule& rule, Graph& graph, Op& op) {
  const Op* const before = op.previous();
  Op* const after = op.next();
  Builder b(graph, op);
  const Value replacement = rule(op, b);
  Values built;
  for (const Op* added = op.previous(); added != before; added = added->previous()) built.push_back(added->result());
  const bool fits = replacement && replacement != op.result();
  bool off_gpu = false;
  if (fits) {
    graph.replace_uses(op.result(), replacement);
    off_gpu = graph.erase_if_unused(op.result());
  }
  Op* first_new = after;
  for (const Value value : built) {
    graph.erase_if_unused(value);
    if (value.producer() == nullptr) continue;
    first_new = value.producer();
    // What has absorbed an op that is to stay off the GPU stays off it too.
    if (off_gpu) graph.set_origin(*first_new, {first_new->source(), true});
  }
  return fits ? std::optional(first_new) : std::nullopt;
}

// Returns how many rewrites one pass over the graph made, or at least `budget`.
int64_t sweep(Graph& graph, const Rules& rules, int64_t budget) {
  int64_t count = 0;
  for (Op* op = graph.first(); op != nullptr && count < budget;) {
    Cancellation::check();
    std::optional<Op*> resume;
    for (auto rule = rules.begin(); rule != rules.end() && !resume && !is_opaque(op->kind()); ++rule)
      resume = try_rule(*rule, graph, *op);
    count += int64_t{resume.has_value()};
    op = resume.value_or(op->next());
  }
  return count;
}

}  // namespace

bool rewrite(Graph& graph, const Rules& rules) {
  // Rules that undo each other are better reported than waited for.
  const int64_t budget = 200 * int64_t{graph.value_limit()} + 1000;
  int64_t total = 0;
  while (const int64_t count = sweep(graph, rules, budget - total)) {
    total += count;
    if (total >= budget) fail(ErrorKind::internal, "rewriting the graph does not come to an end");
  }
  return total > 0;
}

}  // namespace stoker
