#include "stoker/graph/print.h"

#include <cctype>
#include <sstream>

#include "base/text.h"
#include "ir/match.h"

namespace stoker {
namespace {

// Names come from the model, and must stay on their line and inside their quotes.
std::string quoted(std::string_view name) {
  std::string result = "\"";
  for (const char letter : name) {
    if (letter == '"' || letter == '\\') result += '\\';
    result += std::iscntrl(static_cast<unsigned char>(letter)) != 0 ? ' ' : letter;
  }
  return result + '"';
}

}  // namespace

std::string to_string(const Graph& graph, PrintOptions options) {
  std::vector<int> numbers(graph.value_limit(), -1);
  int count = 0;
  const auto use = [&](Value value) {
    if (numbers[value.id()] < 0) numbers[value.id()] = count++;
    return text("%{}", numbers[value.id()]);
  };
  const auto type_of = [](Value value) {
    const std::optional<Quantization>& q = value.quantization();
    return value.type().to_string() +
           (q ? text(" scales=[{}] zero_points=[{}]", join(q->scales, ","), join(q->zero_points, ",")) : "");
  };

  std::string out;
  for (const auto& [name, value] : graph.inputs()) {
    out += text("{} = input {} : {}\n", use(value), quoted(name), type_of(value));
  }
  for (const Variable& variable : graph.variables()) {
    out += text("{} = variable {} : {}\n", use(variable.value), quoted(variable.name), type_of(variable.value));
  }
  for (const Assumption& assumption : graph.assumptions()) out += text("assume {}\n", assumption);
  for (const Op* op : graph.ops()) {
    out += text("{} = {}", join(op->results(), ", ", use), name_of(op->kind()));
    for (const std::string& words : {join(op->inputs(), ", ", use), to_string(op->attributes())}) {
      if (!words.empty()) out += " " + words;
    }
    out += " : " + join(op->results(), ", ", type_of);
    out += options.sources && !op->source().empty() ? text("  # {}\n", quoted(op->source())) : "\n";
    for (const Region& region : regions_of(op->attributes())) {
      std::istringstream lines(to_string(*region, options));
      for (std::string line; std::getline(lines, line);) out += text("  | {}\n", line);
    }
  }
  for (const auto& [name, value] : graph.outputs()) out += text("output {} = {}\n", quoted(name), use(value));
  for (const Variable& variable : graph.variables())
    out += text("assign {} = {}\n", quoted(variable.name), use(variable.next));
  return out;
}

std::string to_graphviz(const Graph& graph) {
  std::string out = "digraph model {\n  node [shape=box fontname=sans];\n";
  const auto edge = [&](Value from, const std::string& to) {
    if (from.producer(OpKind::constant) != nullptr) return;
    const std::string tail = from.producer() != nullptr ? text("op{}", from.producer()->id()) : text("v{}", from.id());
    out += text("  {} -> {} [label={}];\n", tail, to, quoted(from.type().to_string()));
  };
  for (const auto& [name, value] : graph.inputs()) {
    out += text("  v{} [shape=oval label={}];\n", value.id(), quoted(name));
  }
  for (const Variable& variable : graph.variables()) {
    out += text("  v{} [shape=cylinder label={}];\n", variable.value.id(), quoted(variable.name));
    edge(variable.next, text("v{}", variable.value.id()));
  }
  for (const Op* op : graph.ops()) {
    if (op->kind() == OpKind::constant) continue;
    const std::string node = text("op{}", op->id());
    out += text("  {} [label={} tooltip={}];\n", node, quoted(name_of(op->kind())), quoted(op->source()));
    for (const Value input : op->inputs()) edge(input, node);
  }
  for (std::size_t i = 0; i < graph.outputs().size(); ++i) {
    out += text("  output{} [shape=oval label={}];\n", i, quoted(graph.outputs()[i].name));
    edge(graph.outputs()[i].value, text("output{}", i));
  }
  return out + "}\n";
}

}  // namespace stoker
