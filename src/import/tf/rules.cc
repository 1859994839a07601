#include "import/tf/rules.h"

#include <array>
#include <ranges>
#include <unordered_map>
#include "import/tf/complex.h"
#include "import/tf/lists.h"

namespace stoker::tf {

std::span<const Family> families() {
  static const auto all = std::to_array<Family>({
      {"Arithmetic and logic", {math_rules(), bits_rules(), complex_rules()}},
      {"Reductions, scans and order", {reduction_rules(), order_rules()}},
      {"Shapes and arrays", {array_rules()}},
      {"Slices, gathers and scatters", {indexing_rules(), scatter_rules()}},
      {"Searching and counting", {selection_rules()}},
      {"Products and matrices", {product_rules(), matrix_rules()}},
      {"Neural networks", {neural_rules(), convolution_rules(), recurrent_rules(), training_rules()}},
      {"Quantization", {quantization_rules()}},
      {"Images and detection", {image_rules(), picture_rules(), sampling_rules(), warp_rules(), detection_rules()}},
      {"Signals and audio", {signal_rules()}},
      {"Random numbers", {random_rules()}},
      {"Strings and parsing", {string_rules(), record_rules()}},
      {"Sparse and ragged arrays", {sparse_rules(), ragged_rules()}},
      {"Using variables and tables", {state_rules(), table_rules()}},
  });
  return all;
}

const Rule* find_rule(std::string_view op) {
  static const auto rules = [] {
    std::unordered_map<std::string_view, const Rule*> all;
    for (const Family& family : families()) {
      for (const Rule& rule : std::views::join(family.tables)) all.emplace(rule.op, &rule);
    }
    return all;
  }();
  const auto found = rules.find(op);
  return found == rules.end() ? nullptr : found->second;
}

Values apply_rule(const Rule& rule, const Node& node, Builder& b) {
  if (std::optional<Values> results = lower_complex(rule, node, b)) return std::move(*results);
  return std::visit([&](auto* lowering) { return Values{lowering(node, b)}; }, rule.lower);
}

int first_output(const NodeDef& node, std::string_view output_arg) {
  const Rule* rule = find_rule(node.op);
  const ListRule* list_rule = find_list_rule(node.op);
  const std::string_view names = rule != nullptr        ? rule->output_args
                                 : list_rule != nullptr ? list_rule->output_args
                                                        : "";
  int position = 0;
  for (std::string_view rest = names; !rest.empty(); rest.remove_prefix(rest.find(' ') + 1)) {
    const std::string_view name = rest.substr(0, rest.find(' '));
    if (name == output_arg) break;
    position += rule != nullptr && rule->output_count != nullptr ? rule->output_count(node, name) : 1;
  }
  return position;
}

}  // namespace stoker::tf
