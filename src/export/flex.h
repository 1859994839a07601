#pragma once

#include "export/assemble.h"
#include "import/tf/model.h"

namespace stoker::tflite {

/// The node as an op of the Flex delegate, which is TensorFlow's own kernel. It lacks only its tensors.
Operator flex_operator(const tf::NodeDef& def, std::size_t input_count);

/// A builtin that only moves elements, as the Flex op that does the same for every dtype. Empty for any other. Lists
/// need these, since their ops cannot be kept as they are.
Operand move_by_flex(Writer& w, const Operator& builtin, Operands inputs, const Type& result);

/// Decides which of TensorFlow's nodes are written as they are, as Flex ops or custom ops. It learns from each attempt
/// at an export which nodes have no builtin form.
class FlexOps {
 public:
  explicit FlexOps(const ExportOptions& options);

  /// Those among the options.
  const std::vector<tf::OpDef>& op_defs() const { return op_defs_; }

  /// The results of the op that the node is written as, typed as `lowered` are. Empty if it is not to be kept.
  std::optional<Values> keep(const tf::Model& model, const tf::FlatNode& source, const tf::Node& node,
                             const Values& lowered, VerbatimOps& verbatim, Builder& b);

  /// False if another attempt will meet fewer obstacles. Otherwise adds its own obstacles and effective options.
  bool settle(Assembled& attempt);

  /// Fails if any of the ops is foreign and no option lets it through.
  void require_allowed(const tf::Model& model, const std::vector<OpCount>& ops);
  /// Names the ops, and the options that would help.
  [[noreturn]] void refuse(const std::vector<OpCount>& ops) const;

 private:
  enum class Form : std::uint8_t { flex, custom, refused };
  Form form_of_unknown(const tf::Model& model, const std::string& op);

  const ExportOptions& options_;
  std::vector<tf::OpDef> op_defs_;
  std::set<std::string> lacking_;               // nodes that have no builtin form
  std::set<std::string> eligible_;              // nodes that could be Flex ops
  std::set<std::string> effective_;             // as in Assembled
  std::map<std::string, std::string> refused_;  // the op of each unknown node that no option lets through
  bool flex_would_help_ = false;
  bool custom_would_help_ = false;
};

}  // namespace stoker::tflite
