#include "import/tflite/import.h"

#include <ranges>
#include <set>

#include "import/tflite/rules.h"

namespace stoker::tflite {
namespace {

const Signature& choose_signature(const Model& file, const std::string& key) {
  if (key.empty() && file.signatures.size() == 1) return file.signatures[0];
  const std::string wanted = key.empty() ? "serving_default" : key;
  const auto found = std::ranges::find(file.signatures, wanted, &Signature::key);
  if (found != file.signatures.end()) return *found;
  fail(ErrorKind::input, "there is no signature {}; the model has: {}", wanted,
       join(file.signatures, ", ", std::mem_fn(&Signature::key)));
}

// Names need not be unique, so those in `preferred` are tried first.
TensorId find_tensor(const Subgraph& subgraph, const EntryPoint& point, const std::vector<TensorId>& preferred,
                     const std::string& name) {
  for (const TensorId id : joined(preferred, axis_range(0, static_cast<int>(subgraph.tensors.size())))) {
    if (subgraph.tensors[id].name == name && !point.tensors[id].empty()) return id;
  }
  return no_tensor;
}

// In the first subgraph that has all of the fetches.
Signature signature_by_names(const Translation& translation, const Entry& entry) {
  const auto ports_in = [&](int number, const std::vector<std::string>& names, auto preferred) {
    const Subgraph& subgraph = translation.file->subgraphs[number];
    Signature::Ports ports;
    for (const std::string& name : names)
      ports.emplace_back(name, find_tensor(subgraph, translation.entry_points.at(number), subgraph.*preferred, name));
    return ports;
  };
  const auto numbers = std::views::keys(translation.entry_points);
  const auto found = std::ranges::find_if(numbers, [&](int number) {
    const Signature::Ports outputs = ports_in(number, entry.fetches, &Subgraph::outputs);
    return !contains(std::views::values(outputs), no_tensor);
  });
  const int number = found != numbers.end() ? *found : 0;
  Signature signature{"", number, ports_in(number, entry.feeds, &Subgraph::inputs),
                      ports_in(number, entry.fetches, &Subgraph::outputs)};
  for (const auto& [name, id] : joined(signature.outputs, signature.inputs)) {
    if (id == no_tensor) fail(ErrorKind::input, "the graph has no tensor named {}", name);
  }
  return signature;
}

tf::FlatGraph flatten(const Translation& translation, const Signature& signature) {
  const EntryPoint& point = translation.entry_points.at(signature.subgraph);
  const auto names_of = [&](const Signature::Ports& ports) {
    std::vector<std::string> names;
    for (const TensorId id : std::views::values(ports)) names.push_back(point.tensors[id]);
    return names;
  };
  return tf::flatten(translation.model.meta.graph, names_of(signature.inputs), names_of(signature.outputs),
                     {point.end});
}

void add_needed_inputs(const Translation& translation, Signature& signature) {
  const Subgraph& subgraph = translation.file->subgraphs[signature.subgraph];
  std::set<std::string> needed;
  for (const tf::FlatNode& node : flatten(translation, signature).nodes) {
    if (node.feed < 0 && tf::is_placeholder(*node.def)) needed.insert(node.name);
  }
  for (const TensorId id : subgraph.inputs) {
    if (needed.erase(translation.entry_points.at(signature.subgraph).tensors[id]) > 0)
      signature.inputs.emplace_back(subgraph.tensors[id].name, id);
  }
}

// The ops of a subgraph and of all that it calls, as the file has them.
std::vector<OpCount> count_ops(const Translation& translation, int first, const tf::Callable& callable) {
  std::set<std::string> unsupported;
  for (const OpCount& count : tf::count_ops(callable)) {
    if (!count.supported) unsupported.insert(count.op);
  }
  std::map<std::string, OpCount> counts;
  std::vector<int> reached{first};
  for (std::size_t i = 0; i < reached.size(); ++i) {
    const Subgraph& subgraph = translation.file->subgraphs.at(reached[i]);
    for (const Operator& op : subgraph.operators) {
      const std::string example = op.outputs.empty() ? "" : subgraph.tensors[op.outputs[0]].name;
      const bool is_supported = !unsupported.contains(op.flex_node.empty() ? label_of(op) : op.op.substr(4));
      ++counts.try_emplace(op.op, op.op, 0, example, is_supported).first->second.count;
      for (const std::string& key : std::views::keys(op.options)) {
        if (!op.is_custom && key.ends_with("subgraph_index") && !contains(reached, op.integer(key)))
          reached.push_back(static_cast<int>(op.integer(key)));
      }
    }
  }
  const auto listed = std::views::values(counts);
  return {listed.begin(), listed.end()};
}

}  // namespace

Selection select_entry(const Translation& translation, const Entry& entry) {
  Signature signature = entry.fetches.empty() ? choose_signature(*translation.file, entry.signature)
                                              : signature_by_names(translation, entry);
  if (!entry.fetches.empty()) add_needed_inputs(translation, signature);
  const Subgraph& subgraph = translation.file->subgraphs[signature.subgraph];
  const std::vector<TensorDef>& tensors = subgraph.tensors;
  EntrySummary summary{signature.key};
  for (const auto& [name, id] : signature.inputs) {
    if (tensors[id].kind != TensorDef::Kind::array) fail(ErrorKind::unsupported, "the input {} is no array", name);
    // The interpreter works out the shapes of interior tensors anew, so a file may have them wrong.
    summary.inputs.push_back(
        {name, tensors[id].dtype, contains(subgraph.inputs, id) ? std::optional(tensors[id].shape) : std::nullopt});
    if (is_quantized(tensors[id])) summary.input_quantization[name] = *tensors[id].quantization;
  }
  for (const auto& [name, id] : signature.outputs) {
    summary.outputs.push_back(name);
    if (is_quantized(tensors[id])) summary.output_quantization[name] = *tensors[id].quantization;
  }
  tf::Callable callable{&translation.model, signature.key, summary.inputs, summary.outputs,
                        flatten(translation, signature)};
  summary.ops = count_ops(translation, signature.subgraph, callable);
  return {std::move(callable), std::move(summary)};
}

}  // namespace stoker::tflite
