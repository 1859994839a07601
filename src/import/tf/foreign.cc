#include "import/tf/foreign.h"

#include <ranges>

#include "import/tf/scope.h"

namespace stoker::tf {
namespace {

constexpr std::string_view detection_op = "TFLite_Detection_PostProcess";

OpDef detection_op_def() {
  const TypeCode real = TypeCode::of(DType::float32);
  return {std::string(detection_op), {{"boxes", real}, {"classes", real}, {"scores", real}, {"count", real}}};
}

// The Object Detection API gives this op a function that returns zeros.
void replace_stand_in(FunctionDef& function) {
  if (function.implements.op != detection_op) return;
  NodeDef node = function.implements;
  node.inputs = function.arguments;
  for (std::size_t i = 0; i < function.results.size(); ++i) function.results[i] = text("{}:{}", node.name, i);
  function.effects.clear();
  function.nodes = {{node.name, node}};
}

// These are not among the rules, since flattening removes them, or since they are refused in words of their own.
bool is_structural(const NodeDef& node, const GraphDef& graph) {
  constexpr std::array ops{
      "Enter",  "Exit",        "LoopCond",     "Merge", "NextIteration", "PartitionedCall", "StatefulPartitionedCall",
      "Switch", "TRTEngineOp", "XlaCallModule"};
  return is_loop(node) || is_if(node) || is_case(node) ||
         contains(ops, std::string_view(node.op).substr(node.op.starts_with("Ref") ? 3 : 0)) ||
         graph.functions.contains(node.op);
}

std::optional<OpDef> find_op_def(const std::string& op, const std::vector<OpDef>& op_defs) {
  const auto found = std::ranges::find(op_defs, op, &OpDef::name);
  return found == op_defs.end() ? std::nullopt : std::optional(*found);
}

// Empty if the node lacks an attribute that the argument names.
std::optional<std::vector<TypeCode>> types_of(const OpDef::Argument& argument, const NodeDef& node) {
  constexpr int64_t most_results = 1 << 16;
  if (!argument.type_list_attr.empty()) {
    if (const auto* types = node.find<std::vector<TypeCode>>(argument.type_list_attr)) return *types;
    return node.find<Extents>(argument.type_list_attr) != nullptr ? std::optional(std::vector<TypeCode>())
                                                                  : std::nullopt;
  }
  const int64_t one = 1;
  const TypeCode* type = argument.type_attr.empty() ? &argument.type : node.find<TypeCode>(argument.type_attr);
  const int64_t* count = argument.number_attr.empty() ? &one : node.find<int64_t>(argument.number_attr);
  if (type == nullptr || count == nullptr || *count < 0 || *count > most_results) return {};
  return std::vector(*count, *type);
}

// "node:output_arg:i" -> "node:position"
void number_result(std::string& tensor, const FunctionDef& function, const ForeignOps& ops) {
  const std::size_t first = tensor.find(':');
  const std::size_t last = tensor.rfind(':');
  const auto node = function.nodes.find(tensor.substr(0, first));
  if (first == last || node == function.nodes.end() || !ops.by_name.contains(node->second.op)) return;
  const std::optional<OpDef>& op = ops.by_name.at(node->second.op);
  if (!op) return;
  const std::string name = tensor.substr(first + 1, last - first - 1);
  std::size_t position = std::strtoul(tensor.c_str() + last + 1, nullptr, 10);
  for (const OpDef::Argument& argument : op->outputs) {
    if (argument.name == name) break;
    position += types_of(argument, node->second).value_or(std::vector<TypeCode>()).size();
  }
  tensor = text("{}:{}", node->first, position);
}

std::vector<PartialShape> declared_shapes(const NodeDef& def, const Node& node) {
  if (def.op == detection_op) {
    const int64_t most = node.attr<int64_t>("max_detections") * node.attr<int64_t>("max_classes_per_detection");
    return {{Extents{1, most, 4}}, {Extents{1, most}}, {Extents{1, most}}, {Extents{1}}};
  }
  const Attribute note = note_of(def, "_output_shapes");
  const auto* shapes = std::get_if<std::vector<PartialShape>>(&note);
  return shapes != nullptr ? *shapes : std::vector<PartialShape>();
}

// Without an OpDef, the dtype of a lone result is in one of the attributes that by custom hold it.
std::vector<TypeCode> noted_dtypes(const NodeDef& def, std::size_t shape_count) {
  const Attribute note = note_of(def, "_output_types");
  if (const auto* types = std::get_if<std::vector<TypeCode>>(&note)) return *types;
  for (const char* key : {"Tout", "out_type", "output_type", "dtype", "T"}) {
    if (const auto* type = def.find<TypeCode>(key); type != nullptr && shape_count == 1) return {*type};
  }
  fail(ErrorKind::unsupported, "nothing gives the types of its results; give its OpDef with --custom-opdefs");
}

std::vector<TypeCode> declared_dtypes(const OpDef& op, const NodeDef& def) {
  std::vector<TypeCode> all;
  for (const OpDef::Argument& argument : op.outputs) {
    const auto types = types_of(argument, def);
    if (!types) fail(ErrorKind::model, "it lacks an attribute that types its output {}", argument.name);
    all = joined(all, *types);
  }
  return all;
}

// Whether a node that Stoker lowers, and so must know the rank of, reads the result.
bool is_lowered_from(const Scope& scope, Endpoint result) {
  return std::ranges::any_of(scope.flat.nodes, [&](const FlatNode& reader) {
    const auto is_it = [&](Endpoint input) { return origin_of(scope.flat, input) == result; };
    return !reader.def->op.starts_with("Identity") && std::ranges::any_of(reader.inputs, is_it) &&
           !scope.canvas.context.foreign_ops.by_name.contains(reader.def->op);
  });
}

// A resource, or a reference that the op might write through. What TF1 reads from a variable passes an Identity.
bool is_handle(const Scope& scope, Endpoint input) {
  const FlatNode& origin = scope.flat.nodes[origin_of(scope.flat, input).node];
  return variable_behind(scope.flat, scope.surroundings.handles, input) &&
         (!origin.def->op.starts_with("Variable") || &origin == &scope.flat.nodes[input.node]);
}

}  // namespace

Model with_foreign_ops(Model model, const std::vector<OpDef>& op_defs) {
  GraphDef& graph = model.meta.graph;
  const std::vector<OpDef> all = joined(joined(op_defs, model.meta.op_defs), {detection_op_def()});
  const auto declare = [&](NodeDef& node) {
    auto& ops = model.foreign_ops.by_name;
    if (!is_supported(node, model) && !is_structural(node, graph)) ops.emplace(node.op, find_op_def(node.op, all));
    const auto op = ops.find(node.op);
    if (op == ops.end() || !op->second) return;
    for (const auto& fallback : op->second->defaults) {
      if (!contains(std::views::keys(node.attributes), fallback.first)) node.attributes.push_back(fallback);
    }
  };
  std::ranges::for_each(std::views::values(graph.nodes), declare);
  for (FunctionDef& function : std::views::values(graph.functions)) {
    replace_stand_in(function);
    std::ranges::for_each(std::views::values(function.nodes), declare);
    const auto number = [&](std::string& tensor) { number_result(tensor, function, model.foreign_ops); };
    std::ranges::for_each(function.results, number);
    for (NodeDef& node : std::views::values(function.nodes)) {
      std::ranges::for_each(node.inputs, number);
      // Its notes do not say which of several results a function means by a name.
      const auto op = model.foreign_ops.by_name.find(node.op);
      const Attribute types =
          op != model.foreign_ops.by_name.end() && !op->second ? note_of(node, "_output_types") : Attribute();
      if (const auto* listed = std::get_if<std::vector<TypeCode>>(&types); listed != nullptr && listed->size() > 1)
        node.message.reset();
    }
  }
  return model;
}

Values lower_foreign(const Scope& scope, int number, const Node& node) {
  const FlatNode& source = scope.flat.nodes[number];
  const NodeDef& def = *source.def;
  if (std::ranges::any_of(source.inputs, [&](Endpoint input) { return is_handle(scope, input); }))
    fail(ErrorKind::unsupported, "it takes a variable or a table, which a Flex op or a custom op cannot be given");
  const std::optional<OpDef>& op = scope.canvas.context.foreign_ops.by_name.at(def.op);
  const std::vector<PartialShape> shapes = declared_shapes(def, node);
  std::vector<Type> types;
  for (const TypeCode code : op ? declared_dtypes(*op, def) : noted_dtypes(def, shapes.size())) {
    const int index = static_cast<int>(types.size());
    const std::optional<Extents> extents = index < shapes.size() ? shapes[index].extents : std::nullopt;
    // Where nothing depends on the rank, the kernel may settle it as it runs.
    if (!extents && (!scope.surroundings.is_outermost || is_lowered_from(scope, {number, index}))) {
      fail(ErrorKind::unsupported,
           "other ops need the rank of its result {}, which the model does not note in _output_shapes", index);
    }
    Type& type = types.emplace_back(code.dtype());
    for (const int64_t size : extents.value_or(Extents{-1})) type.shape.push_back(size < 0 ? node.fresh_size() : size);
  }
  return scope.canvas.b.opaque(OpKind::host, HostCall{def.op, {}, {}, !op || !op->is_stateful}, node.inputs(), types);
}

}  // namespace stoker::tf
