#include "export/flex.h"

#include <ranges>

#include "host/custom.h"
#include "import/tf/foreign.h"
#include "import/tf/node.h"
#include "import/tf/rules.h"
#include "ir/match.h"

namespace stoker::tflite {
namespace {

// A file's variables and tables are not TensorFlow's, so its kernels cannot use them.
bool takes_handle(const std::string& op) {
  return op.starts_with("Resource") || op.starts_with("LookupTable") || op == "ReadVariableOp" || op == "VariableShape";
}

// Why the Flex delegate could not run the node; empty if it can.
std::string_view flex_hindrance(const tf::NodeDef& def) {
  for (const tf::Attribute& value : std::views::values(def.attributes)) {
    if (const auto* type = std::get_if<tf::TypeCode>(&value); type != nullptr && type->is_quantized())
      return "a .tflite has no tensors of its quantized dtype";
    if (std::holds_alternative<tf::FunctionName>(value) || std::holds_alternative<std::vector<tf::FunctionName>>(value))
      return "it calls a function";
  }
  if (def.op == "AccumulateNV2" || def.op == "ParallelConcat") return "TensorFlow rewrites it, and has no kernel";
  return takes_handle(def.op) ? "it takes a variable or a table" : "";
}

Option option_of(const std::string& key, const tf::Attribute& attribute) {
  if (const auto* value = std::get_if<std::string>(&attribute)) return *value;
  if (const auto* value = std::get_if<int64_t>(&attribute)) return *value;
  if (const auto* value = std::get_if<bool>(&attribute)) return *value;
  if (const auto* value = std::get_if<float>(&attribute)) return double{*value};
  if (const auto* type = std::get_if<tf::TypeCode>(&attribute)) return type_code(type->dtype());
  if (const auto* values = std::get_if<Extents>(&attribute)) return *values;
  if (const auto* values = std::get_if<std::vector<std::string>>(&attribute)) return *values;
  if (const auto* values = std::get_if<std::vector<float>>(&attribute))
    return std::vector<double>(values->begin(), values->end());
  if (const auto* types = std::get_if<std::vector<tf::TypeCode>>(&attribute)) {
    Extents codes;
    for (const tf::TypeCode type : *types) codes.push_back(type_code(type.dtype()));
    return codes;
  }
  if (const auto* shape = std::get_if<tf::PartialShape>(&attribute); shape != nullptr && shape->extents)
    return *shape->extents;
  fail(ErrorKind::unsupported, "its attribute {} is of a kind that a custom op's options cannot hold", key);
}

Operator custom_operator(const tf::NodeDef& def) {
  Operator op{.op = def.op, .is_custom = true};
  for (const auto& [key, attribute] : def.attributes) op.options.emplace(key, option_of(key, attribute));
  return op;
}

// Whether the node's lowering has an op that is random, or that matters for its effect.
bool is_impure(const tf::Node& node, const Values& lowered) {
  std::set<int> seen;
  for (const Value input : node.inputs()) seen.insert(input.id());
  for (Values pending = lowered; !pending.empty();) {
    const Value value = pending.back();
    pending.pop_back();
    const Op* op = value.producer();
    if (op == nullptr || !seen.insert(value.id()).second) continue;
    if (op->kind() == OpKind::host && !op->get<HostCall>().is_pure) return true;
    pending.insert(pending.end(), op->inputs().begin(), op->inputs().end());
  }
  return lowered.empty();
}

// The sizes that the lowering found in data will no longer be computed, so the op's own results must name them.
std::vector<Type> result_types(const tf::Node& node, const Values& lowered) {
  Shape given;
  for (std::size_t i = 0; i < node.inputs().size(); ++i) {
    given = joined(given, node.input(i).shape());
    if (may_hold_sizes(node.input(i))) given = joined(given, node.known_sizes(i).value_or(Shape()));
  }
  const std::set<std::string> known = symbols_in(given);
  const auto is_new = [&](const std::string& name) { return depends_on_data(name) && !known.contains(name); };
  std::map<std::string, Dim> renamed;
  std::vector<Type> types;
  for (const Value result : lowered) {
    for (Dim& dim : types.emplace_back(result.type()).shape) {
      if (std::ranges::any_of(symbols_in({dim}), is_new))
        dim = renamed.try_emplace(dim.to_string(), node.fresh_size()).first->second;
    }
  }
  return types;
}

bool may_fail(const tf::Node& assertion) {
  const std::optional<Shape> holds = assertion.known_sizes(0);
  return !holds || *holds != Shape(holds->size(), 1);
}

}  // namespace

Operator flex_operator(const tf::NodeDef& def, std::size_t input_count) {
  return {.op = "Flex" + def.op, .is_custom = true, .flex_node = tf::serialize(def, input_count)};
}

Operand move_by_flex(Writer& w, const Operator& builtin, Operands inputs, const Type& result) {
  const tf::TypeCode type = tf::TypeCode::of(result.dtype);
  const tf::TypeCode index = tf::TypeCode::of(DType::int32);
  const int64_t axis = builtin.integer("axis");
  const int64_t count = std::ssize(inputs);
  const std::map<std::string, tf::NodeDef> counterparts{
      {"BROADCAST_TO", {.op = "BroadcastTo", .attributes = {{"T", type}}}},
      {"CONCATENATION", {.op = "ConcatV2", .attributes = {{"T", type}, {"N", count}}}},
      {"GATHER",
       {.op = "GatherV2",
        .attributes = {{"Tparams", type},
                       {"Tindices", tf::TypeCode::of(inputs.back().dtype())},
                       {"Taxis", index},
                       {"batch_dims", builtin.integer("batch_dims")}}}},
      {"PACK", {.op = "Pack", .attributes = {{"T", type}, {"N", count}, {"axis", axis}}}},
      {"PAD", {.op = "Pad", .attributes = {{"T", type}}}},
      {"PADV2", {.op = "PadV2", .attributes = {{"T", type}}}},
      {"SLICE", {.op = "Slice", .attributes = {{"T", type}, {"Index", index}}}},
      {"STRIDED_SLICE",
       {.op = "StridedSlice",
        .attributes = {{"T", type}, {"Index", index}, {"end_mask", builtin.integer("end_mask")}}}},
  };
  if (!counterparts.contains(builtin.op)) return {};
  if (builtin.op == "CONCATENATION" || builtin.op == "GATHER")
    inputs.push_back(w.scalar(DType::int32, static_cast<double>(axis)));
  return w.add(flex_operator(counterparts.at(builtin.op), inputs.size()), inputs, {result})[0];
}

FlexOps::FlexOps(const ExportOptions& options) : options_(options) {
  for (const std::string& written : options.custom_opdefs) op_defs_ = joined(op_defs_, tf::parse_op_defs(written));
}

// Where both options are given, an op is TensorFlow's if only the model declares it.
FlexOps::Form FlexOps::form_of_unknown(const tf::Model& model, const std::string& op) {
  const bool is_described = contains(op_defs_ | std::views::transform(&tf::OpDef::name), op);
  const bool is_tensorflows = !is_described && host::find_custom_op(model.custom_ops, op) == nullptr &&
                              contains(model.meta.op_defs | std::views::transform(&tf::OpDef::name), op);
  const bool may_be_flex = options_.select_tf_ops != SelectTfOps::none && !tf::is_tflite_op(op);
  if (is_described) effective_.insert("--custom-opdefs");
  if (may_be_flex && (is_tensorflows || !options_.allow_custom_ops)) return Form::flex;
  if (options_.allow_custom_ops) return Form::custom;
  flex_would_help_ = flex_would_help_ || !tf::is_tflite_op(op);
  custom_would_help_ = true;
  return Form::refused;
}

std::optional<Values> FlexOps::keep(const tf::Model& model, const tf::FlatNode& source, const tf::Node& node,
                                    const Values& lowered, VerbatimOps& verbatim, Builder& b) {
  const tf::NodeDef& def = *source.def;
  const bool is_unknown =
      model.foreign_ops.by_name.contains(def.op) || host::find_custom_op(model.custom_ops, def.op) != nullptr;
  const auto written_as = [&](Operator op) {
    std::vector<Type> types = result_types(node, lowered);
    // A kernel must have all its named results and no more, where a lowering may share another's or leave out scratch
    // space.
    if (const int count = is_unknown ? 0 : tf::first_output(def, ""); count > 0)
      types.resize(count, {DType::float32, {node.fresh_size()}});
    Values results = verbatim.add(std::move(op), node.inputs(), types, b, !is_impure(node, lowered));
    results.resize(std::min(results.size(), lowered.size()));
    return results;
  };
  const std::string_view hindrance = flex_hindrance(def);
  if (is_unknown) {
    const Form form = form_of_unknown(model, def.op);
    if (form == Form::refused) refused_.emplace(source.name, def.op);
    if (form == Form::flex && !hindrance.empty()) fail(ErrorKind::unsupported, "it cannot be a Flex op: {}", hindrance);
    return written_as(form == Form::flex     ? flex_operator(def, node.inputs().size())
                      : form == Form::custom ? custom_operator(def)
                                             : Operator{.op = def.op, .is_custom = true});
  }
  if (def.op == "Assert" && options_.preserve_assert && may_fail(node))
    return written_as(flex_operator(def, node.inputs().size()));
  if (lowered.empty() || !hindrance.empty()) return {};
  eligible_.insert(source.name);
  // TensorFlow's kernels for the CPU mostly want the channels last.
  const bool is_forced = options_.select_tf_ops == SelectTfOps::force && !node.channels_first();
  if (!is_forced && !lacking_.contains(source.name)) return {};
  return written_as(flex_operator(def, node.inputs().size()));
}

bool FlexOps::settle(Assembled& attempt) {
  const std::size_t count = lacking_.size();
  for (const Obstacle& obstacle : attempt.obstacles) {
    if (!eligible_.contains(obstacle.node)) continue;
    if (options_.select_tf_ops != SelectTfOps::none) lacking_.insert(obstacle.node);
    flex_would_help_ = flex_would_help_ || options_.select_tf_ops == SelectTfOps::none;
  }
  if (lacking_.size() > count) return false;
  for (const auto& [node, op] : refused_) attempt.obstacles.push_back({op, node});
  attempt.effective.merge(effective_);
  for (const Operator& op : attempt.model.subgraphs | std::views::transform(&Subgraph::operators) | std::views::join) {
    if (!op.is_custom) continue;
    attempt.effective.insert(op.flex_node.empty()    ? "--allow-custom-ops"
                             : op.op == "FlexAssert" ? "--preserve-assert"
                                                     : "--select-tf-ops");
  }
  return true;
}

void FlexOps::require_allowed(const tf::Model& model, const std::vector<OpCount>& ops) {
  const std::vector<OpCount> refused = filtered(ops, [&](const OpCount& x) {
    return model.foreign_ops.by_name.contains(x.op) && form_of_unknown(model, x.op) == Form::refused;
  });
  if (!refused.empty()) refuse(refused);
}

void FlexOps::refuse(const std::vector<OpCount>& ops) const {
  fail(ErrorKind::unsupported, "TensorFlow Lite has no builtin form of:\n{}{}{}{}",
       join(ops, "\n", [](const OpCount& x) { return text("  {} x{}, such as {}", x.op, x.count, x.example); }),
       flex_would_help_ ? "\n--select-tf-ops allow writes TensorFlow's ops as Flex ops" : "",
       custom_would_help_ ? "\n--allow-custom-ops writes ops that Stoker does not know as custom ops" : "",
       flex_would_help_ || custom_would_help_ ? "" : "\nThese cannot be written as Flex ops either");
}

}  // namespace stoker::tflite
