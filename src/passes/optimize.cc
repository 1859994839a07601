#include "passes/optimize.h"

#include "ir/axes.h"
#include "ir/expand.h"
#include "passes/rules.h"
#include "stoker/graph/edit.h"

namespace stoker {

// Movement comes before folding, which would write out a broadcast that can stay one.
void simplify(Graph& graph, const Rules& rules) {
  Rules all;
  for (const Rules& family :
       {algebra_rules(), movement_rules(), transpose_rules(), folding_rules(), product_rules(), rules}) {
    all = joined(all, family);
  }
  do {
    rewrite(graph, all);
  } while (merge_common(graph));
}

namespace {

void run_passes(Graph& graph, bool joins_layers, const PassObserver& observe) {
  const auto pass = [&](std::string_view name, const Rules& rules) {
    simplify(graph, rules);
    if (observe) observe(name, graph);
  };
  erase_unused(graph);
  fold_sizes(graph);
  merge_common(graph);
  pass("simplify", {});
  if (std::ranges::any_of(
          graph.ops(), [](const Op* op) { return op->kind() == OpKind::while_loop || op->kind() == OpKind::branch; })) {
    optimize_regions(graph, [&](Graph& region) { run_passes(region, joins_layers, {}); });
    if (joins_layers) flatten_branches(graph);
    fold_sizes(graph);
    pass("regions", {});
  }
  // Composites are recognized while their ops are still as the model wrote them.
  pass("recognize", joined(recognition_rules(), joins_layers ? attention_rules() : Rules()));
  pass("fold into products", joined(dense_rules(), affine_rules()));
  if (!joins_layers) return pass("fold input scales", input_scale_rules());
  pass("move averages", averaging_rules());
  merge_siblings(graph);
  pass("merge siblings", {});
}

}  // namespace

void optimize(Graph& graph, const PassObserver& observe) { run_passes(graph, true, observe); }

void optimize_layer_by_layer(Graph& graph) { run_passes(graph, false, {}); }

void legalize(Graph& graph, const std::function<bool(const Op&)>& keeps, int channel_multiple) {
  const Rule expand_others = [&](const Op& op, Builder& b) {
    return is_composite(op.kind()) && !keeps(op) ? expand(op, op.inputs(), b) : Value();
  };
  simplify(graph, joined(joined(Rules{expand_others}, outer_product_rules()), alignment_rules(channel_multiple)));
}

}  // namespace stoker
