#include "quantize/recipe.h"

#include <algorithm>
#include "base/text.h"
#include "ir/expand.h"
#include "ir/match.h"
#include "passes/loops.h"
#include "passes/rules.h"
#include "quantize/leveling.h"
#include "stoker/graph/edit.h"

namespace stoker::quantize {

bool is_layer(const Op& op) {
  const OpKind kind = op.kind();
  return is_heavy(kind) || kind == OpKind::recurrence || kind == OpKind::layer_norm || kind == OpKind::softmax;
}

bool has_weights(const Op& op) {
  if (op.kind() != OpKind::dense && op.kind() != OpKind::conv && op.kind() != OpKind::conv_transpose) return false;
  const Value weights = op.input(1);
  return weights.dtype() == DType::float32 && constant_of(weights) != nullptr && constant_of(weights)->size() > 0 &&
         weights.dim(op.kind() == OpKind::conv_transpose ? -1 : -2) == op.input(0).dim(-1);
}

bool has_own_ranges(const Graph& graph) {
  return std::ranges::any_of(graph.ops(), [](const Op* op) {
    const auto within = [](const Region& region) { return has_own_ranges(*region); };
    return op->kind() == OpKind::dequantize || std::ranges::any_of(regions_of(op->attributes()), within);
  });
}

void change_everywhere(Graph& graph, const std::function<void(Graph&)>& change) {
  for (Op* op : graph.ops()) {
    if (op->kind() != OpKind::while_loop && op->kind() != OpKind::branch) continue;
    replace_regions(graph, *op, [&](const Region& original) {
      Graph region = original->copy();
      change_everywhere(region, change);
      return region;
    });
  }
  change(graph);
}

void name_layers(Graph& graph) {
  std::map<std::string, int> counts;
  change_everywhere(graph, [&](Graph& part) {
    for (Op* op : part.ops()) {
      if (!is_layer(*op)) continue;
      Origin origin = op->origin();
      while (++counts[origin.node] > 1) origin.node = text("{}#{}", origin.node, counts[origin.node]);
      part.set_origin(*op, origin);
    }
  });
}

void apply(const Recipe& recipe, Precision precision, const Multiplies& multiplies, Graph& graph) {
  for (Op* op : graph.ops()) {
    const auto raised = recipe.raised.find(op->source());
    if (is_layer(*op) && raised != recipe.raised.end() && raised->second == Precision::fp32)
      graph.set_origin(*op, {op->source(), op->origin().off_gpu, true});
  }
  const bool is_calibrated = needs_ranges(precision) && recipe.ranges;
  if (!is_calibrated && !has_own_ranges(graph)) return;
  // What a transposed convolution expands to is a layer like any other.
  simplify(graph, {[&](const Op& op, Builder& b) {
             return op.kind() == OpKind::conv_transpose && precision != Precision::fp8 ? expand(op, op.inputs(), b)
                                                                                       : Value();
           }});
  // Convolutional networks do not bear the three bits of float8, and are faster in int8 anyway.
  const Multiplies wanted = [&](const Op& op, DType dtype) {
    return has_weights(op) && (dtype != DType::float8 || op.kind() == OpKind::dense) &&
           !recipe.raised.contains(op.source()) && multiplies(op, dtype);
  };
  Leveling leveling(graph);
  leveling.adopt_grids();
  if (is_calibrated)
    leveling.add_grids(*recipe.ranges, precision == Precision::fp8 ? DType::float8 : DType::int8, wanted);
  leveling.convert_layers(wanted, needs_ranges(precision));
  erase_unused(graph);
  rewrite(graph, rescaling_rules());
}

}  // namespace stoker::quantize
