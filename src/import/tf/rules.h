#pragma once

#include <span>
#include <string_view>
#include <variant>

#include "import/tf/node.h"

namespace stoker::tf {

/// How one TensorFlow op becomes ops of the Graph.
struct Rule {
  std::string_view op;
  std::variant<Value (*)(const Node&, Builder&), Values (*)(const Node&, Builder&)> lower;
  /// The names of its output arguments, with a space after each, where it has several.
  std::string_view output_args;
  /// How many tensors an output argument has, where some are lists.
  int (*output_count)(const NodeDef&, std::string_view output_arg) = nullptr;
  /// Its first input is a variable or a table, and its first result is what that holds afterwards.
  enum class Write : std::uint8_t { none, modifies, replaces } write = Write::none;
};

/// One table for each file in ops/.
std::span<const Rule> array_rules();
std::span<const Rule> convolution_rules();
std::span<const Rule> image_rules();
std::span<const Rule> indexing_rules();
std::span<const Rule> math_rules();
std::span<const Rule> neural_rules();
std::span<const Rule> bits_rules();
std::span<const Rule> complex_rules();
std::span<const Rule> picture_rules();
std::span<const Rule> random_rules();
std::span<const Rule> detection_rules();
std::span<const Rule> sampling_rules();
std::span<const Rule> warp_rules();
std::span<const Rule> signal_rules();
std::span<const Rule> quantization_rules();
std::span<const Rule> matrix_rules();
std::span<const Rule> order_rules();
std::span<const Rule> recurrent_rules();
std::span<const Rule> scatter_rules();
std::span<const Rule> training_rules();
std::span<const Rule> product_rules();
std::span<const Rule> reduction_rules();
std::span<const Rule> state_rules();
std::span<const Rule> record_rules();
std::span<const Rule> ragged_rules();
std::span<const Rule> selection_rules();
std::span<const Rule> sparse_rules();
std::span<const Rule> string_rules();
std::span<const Rule> table_rules();

/// Tables that the documentation lists together.
struct Family {
  std::string_view name;
  std::vector<std::span<const Rule>> tables;
};

std::span<const Family> families();

/// Null for an op without a lowering.
const Rule* find_rule(std::string_view op);

/// The node's results. Call this and not `Rule::lower`, which knows nothing of complex numbers.
Values apply_rule(const Rule& rule, const Node& node, Builder& b);

/// The position among an op's results at which the named output argument starts.
int first_output(const NodeDef& node, std::string_view output_arg);

}  // namespace stoker::tf
