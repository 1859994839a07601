// Which of TensorFlow's ops an entry needs, and whether Stoker has them.

#include <ranges>
#include "host/custom.h"
#include "import/tf/lists.h"
#include "import/tf/model.h"
#include "import/tf/rules.h"
#include "import/tf/variables.h"

namespace stoker::tf {
namespace {

bool is_supported(const FlatNode& node, const Model& model) {
  return node.feed >= 0 || !node.regions.empty() || is_supported(*node.def, model);
}

void count_into(std::map<std::string, OpCount>& counts, const FlatGraph& flat, const Model& model) {
  for (const FlatNode& node : flat.nodes) {
    const std::string& op = node.def->op;
    if (node.feed < 0 && op != "NoOp")
      ++counts.try_emplace(op, op, 0, node.name, is_supported(node, model)).first->second.count;
    for (const FlatGraph& region : node.regions) count_into(counts, region, model);
  }
}

// A branch may be one for training or for another device, which import finds to be dead.
bool is_surely_unsupported(const FlatGraph& flat, const Model& model) {
  const auto in_region = [&](const FlatGraph& region) { return is_surely_unsupported(region, model); };
  return std::ranges::any_of(flat.nodes, [&](const FlatNode& node) {
    return !is_supported(node, model) || (is_loop(*node.def) && std::ranges::any_of(node.regions, in_region));
  });
}

}  // namespace

bool is_supported(const NodeDef& def, const Model& model) {
  return model.lowerings.contains(def.name) || is_variable(def) || is_placeholder(def) ||
         find_rule(def.op) != nullptr || find_list_rule(def.op) != nullptr ||
         host::find_custom_op(model.custom_ops, def.op) != nullptr || model.foreign_ops.by_name.contains(def.op);
}

std::vector<OpCount> count_ops(const Callable& callable) {
  std::map<std::string, OpCount> counts;
  count_into(counts, callable.flat, *callable.model);
  std::vector<OpCount> listed;
  for (auto& [op, count] : counts) listed.push_back(std::move(count));
  return listed;
}

void require_supported(const Callable& callable) {
  if (!is_surely_unsupported(callable.flat, *callable.model)) return;
  const std::vector<OpCount> missing = filtered(count_ops(callable), [](const OpCount& op) { return !op.supported; });
  if (const auto call = std::ranges::find(missing, "XlaCallModule", &OpCount::op); call != missing.end()) {
    fail(ErrorKind::unsupported,
         "the model was exported from JAX: {} is an XlaCallModule, which holds a StableHLO program in place of "
         "TensorFlow's ops, and Stoker cannot run that. "
         "Export the model with TensorFlow as its back end",
         call->example);
  }
  if (const auto engine = std::ranges::find(missing, "TRTEngineOp", &OpCount::op); engine != missing.end()) {
    fail(ErrorKind::unsupported,
         "the model was converted by TF-TRT, and {} is a static engine that kept none of its original ops, so only "
         "TensorRT can run it. Use the model from before that conversion",
         engine->example);
  }
  fail(
      ErrorKind::unsupported, "the model needs ops that Stoker does not support:\n{}",
      join(missing, "\n", [](const OpCount& op) { return text("  {} x{}, such as {}", op.op, op.count, op.example); }));
}

}  // namespace stoker::tf

namespace stoker {

std::vector<OpFamily> supported_ops() {
  // The ops that give a graph its structure have no rule: flatten.cc, frames.cc and tensorrt.cc deal with them.
  std::vector<OpFamily> listed{
      {"Inputs, calls, control flow and lists",
       {"Case", "Enter", "Exit", "If", "LoopCond", "NextIteration", "PartitionedCall", "Placeholder", "PlaceholderV2",
        "StatefulPartitionedCall", "StatelessCase", "StatelessIf", "StatelessWhile", "TRTEngineOp", "While"}}};
  for (const tf::ListRule& rule : tf::list_rules()) listed[0].ops.emplace_back(rule.op);
  for (const auto& [name, tables] : tf::families()) {
    OpFamily& family = listed.emplace_back(std::string(name));
    for (const tf::Rule& rule : std::views::join(tables)) family.ops.emplace_back(rule.op);
  }
  listed.push_back({"Variables and tables", {tf::variable_ops().begin(), tf::variable_ops().end()}});
  for (OpFamily& family : listed) std::ranges::sort(family.ops);
  return listed;
}

}  // namespace stoker
