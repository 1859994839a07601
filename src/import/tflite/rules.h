#pragma once

#include "import/tflite/node.h"

namespace stoker::tflite {

/// How one builtin becomes ops of the Graph. Its results are then quantized or cast to what the file declares.
struct Rule {
  std::string_view op;
  /// A function, or the name of TensorFlow's op that takes the same inputs and options.
  std::variant<std::string_view, Value (*)(const Node&, Builder&), Values (*)(const Node&, Builder&)> lower;
  /// What TensorFlow's op is given for a quantized input.
  enum class Takes : std::uint8_t { reals, stored } takes = Takes::reals;
};

/// One table for each file in ops/.
std::span<const Rule> array_rules();
std::span<const Rule> detection_rules();
std::span<const Rule> layer_rules();
std::span<const Rule> math_rules();
std::span<const Rule> recurrent_rules();

/// The op's name, marked if it is a custom op's so that it can be taken for no other.
std::string label_of(const Operator& op);

/// Null for a label without a lowering.
const Rule* find_rule(std::string_view label);

/// Takes the inputs that are present. Gives the outputs, then what each input that holds state holds afterwards.
Values apply_rule(const Rule& rule, const Operator& op, const Subgraph& subgraph, const Values& inputs,
                  tf::Canvas& canvas);

}  // namespace stoker::tflite
