#include "import/tf/tensorrt.h"

#include <ranges>

#include "base/convert.h"
#include "base/fail.h"

namespace stoker::tf {
namespace {

// A segment takes its inputs from nodes TensorRTInputPH_i, and hands its results to nodes TensorRTOutputPH_i.
FunctionDef function_of_segment(GraphDef segment, const std::string& engine) {
  FunctionDef function{.nodes = std::move(segment.nodes)};
  while (const auto input = function.nodes.extract(text("TensorRTInputPH_{}", function.arguments.size())))
    function.arguments.push_back(input.key());
  while (const auto output = function.nodes.extract(text("TensorRTOutputPH_{}", function.results.size()))) {
    if (output.mapped().inputs.empty()) fail(ErrorKind::model, "{} of {} reads nothing", output.key(), engine);
    function.result_names.push_back(output.key());
    function.results.push_back(output.mapped().inputs[0]);
  }
  return function;
}

// The name of a function of `graph` with the engine's original ops, if there can be one.
std::optional<std::string> original_ops(const NodeDef& engine, GraphDef& graph) {
  const auto* function = engine.find<FunctionName>("segment_func");
  if (function != nullptr && graph.functions.contains(function->name)) return function->name;
  const auto* older = engine.find<std::string>("segment_funcdef_name");
  if (older != nullptr && graph.functions.contains(*older)) return *older;

  const auto* is_static = engine.find<bool>("static_engine");  // True by default.
  const auto* bytes = engine.find<std::string>("serialized_segment");
  if (is_static == nullptr || *is_static || bytes == nullptr) return {};
  std::optional<GraphDef> segment = parse_graph_def(*bytes);
  if (!segment || segment->nodes.empty()) return {};
  graph.functions.merge(segment->functions);
  // No function of TensorFlow's has a space in its name.
  std::string name = text("segment {}", graph.functions.size());
  graph.functions.emplace(name, function_of_segment(std::move(*segment), engine.name));
  return name;
}

void undo(NodeDef& node, GraphDef& graph) {
  if (node.op == "InitializeTRTResource") {
    node = {node.name, "NoOp"};
  } else if (node.op == "CreateTRTResourceHandle") {
    // The handle may still be passed around, though nothing uses it.
    node = {node.name, "Const", {}, {{"value", LazyTensor([] { return make_scalar(DType::int32, 0); })}}};
  } else if (node.op == "TRTEngineOp") {
    if (const std::optional<std::string> function = original_ops(node, graph))
      node = {node.name, "PartitionedCall", node.inputs, {{"f", FunctionName{*function}}}};
  }
}

}  // namespace

void undo_tensorrt(GraphDef& graph) {
  for (NodeDef& node : std::views::values(graph.nodes)) undo(node, graph);
  for (FunctionDef& function : std::views::values(graph.functions)) {
    for (NodeDef& node : std::views::values(function.nodes)) undo(node, graph);
  }
}

}  // namespace stoker::tf
