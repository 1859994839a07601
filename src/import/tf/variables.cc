#include "import/tf/variables.h"

#include <array>
#include "host/tables.h"
#include "import/tf/rules.h"

namespace stoker::tf {

bool is_table(const NodeDef& node) {
  return node.op.starts_with("HashTable") || node.op.starts_with("MutableHashTable");
}

Tensor empty_table(const NodeDef& node) {
  const auto* keys = node.find<TypeCode>("key_dtype");
  const auto* values = node.find<TypeCode>("value_dtype");
  const auto* shape = node.find<PartialShape>("value_shape");
  if (keys == nullptr || values == nullptr) fail(ErrorKind::model, "the table {} lacks its types", node.name);
  return host::empty_table(keys->dtype(), values->dtype(),
                           shape != nullptr ? shape->extents.value_or(Extents()) : Extents());
}

std::span<const std::string_view> variable_ops() {
  static constexpr auto ops = std::to_array<std::string_view>(
      {"HashTable", "HashTableV2", "MutableHashTable", "MutableHashTableV2", "MutableHashTableOfTensors",
       "MutableHashTableOfTensorsV2", "VarHandleOp", "Variable", "VariableV2"});
  return ops;
}

bool is_variable(const NodeDef& node) { return std::ranges::count(variable_ops(), node.op) > 0; }

std::optional<std::string> variable_behind(const FlatGraph& flat, const Handles& handles, Endpoint tensor) {
  const FlatNode* node = &flat.nodes[origin_of(flat, tensor).node];
  if (node->feed >= 0) return node->feed < handles.size() ? handles[node->feed] : std::nullopt;
  if (!is_variable(*node->def)) return {};
  // TensorFlow gives this name to every variable that is not to be shared.
  constexpr std::string_view anonymous = "cd2c89b7-88b7-44c8-ad83-06c2a9158347";
  const auto* shared = node->def->find<std::string>("shared_name");
  const auto* container = node->def->find<std::string>("container");
  const std::string& name = shared == nullptr || shared->empty() || *shared == anonymous ? node->name : *shared;
  return container == nullptr || container->empty() ? name : *container + "/" + name;
}

const NodeDef* find_table(const FlatGraph& flat, const std::string& name) {
  for (int number = 0; number < flat.nodes.size(); ++number) {
    const FlatNode& node = flat.nodes[number];
    if (is_table(*node.def) && variable_behind(flat, {}, {number, 0}) == name) return node.def;
    for (const FlatGraph& region : node.regions) {
      if (const NodeDef* table = find_table(region, name)) return table;
    }
  }
  return nullptr;
}

Handles handles_in_regions(const FlatGraph& flat, const Handles& handles, const FlatNode& node) {
  const bool loops = is_loop(*node.def);
  Handles inner;
  for (int input = loops ? 0 : 1; input < node.inputs.size(); ++input) {
    inner.push_back(!loops || is_unchanging(node, input) ? variable_behind(flat, handles, node.inputs[input])
                                                         : std::nullopt);
  }
  return inner;
}

std::map<std::string, std::vector<int>> find_writers(const FlatGraph& flat, const Handles& handles) {
  std::map<std::string, std::vector<int>> writers;
  for (int number = 0; number < flat.nodes.size(); ++number) {
    const FlatNode& node = flat.nodes[number];
    std::set<std::string> written;
    for (const FlatGraph& region : node.regions) {
      for (const auto& [variable, inner] : find_writers(region, handles_in_regions(flat, handles, node)))
        written.insert(variable);
    }
    const Rule* rule = node.feed < 0 && !node.inputs.empty() ? find_rule(node.def->op) : nullptr;
    if (rule != nullptr && rule->write != Rule::Write::none) {
      if (const auto variable = variable_behind(flat, handles, node.inputs[0])) written.insert(*variable);
    }
    for (const std::string& variable : written) writers[variable].push_back(number);
  }
  return writers;
}

std::set<std::string> written_variables(const MetaGraph& meta) {
  std::set<std::string> written;
  for (const auto& [key, signature] : meta.signatures) {
    std::vector<std::string> fetches;
    for (const TensorInfo& output : signature.outputs) {
      if (!output.tensor.empty()) fetches.push_back(output.tensor);
    }
    try {
      for (const auto& [variable, writers] : find_writers(flatten(meta.graph, {}, {}, fetches)))
        written.insert(variable);
    } catch (const Error&) {
      continue;  // A signature that cannot run writes nothing, and is no reason to refuse the others.
    }
  }
  return written;
}

}  // namespace stoker::tf
