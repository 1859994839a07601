#include <cstring>
#include <deque>
#include <ranges>
#include <set>

#include "base/limits.h"
#include "formats/tflite/builtins.h"
#include "import/tflite/import.h"
#include "import/tflite/rules.h"

namespace stoker::tflite {
namespace {

using Names = std::vector<std::string>;

// A subgraph as a function. TensorFlow takes any array with elements as true, so a condition's result is made a scalar.
struct Function {
  int subgraph;
  bool is_condition;

  std::string name() const { return text("{} {}", is_condition ? "condition" : "subgraph", subgraph); }
  auto operator<=>(const Function&) const = default;
};

// What the subgraphs of one file share.
struct Project {
  Translation result;
  const Observer& observe;
  bool has_effects = false;
  std::set<std::string> names;
  std::set<Function> functions;
  std::deque<Function> untranslated;
  std::set<std::string> initialized;  // the variables and the functions that `initializers` covers
  Names initializers;

  // Unique in the whole file, and without the characters that mean something in a node's inputs.
  std::string fresh_name(std::string wanted) {
    std::ranges::replace_if(wanted, [](char letter) { return letter == ':' || letter == '^'; }, '_');
    while (wanted.empty() || !names.insert(wanted).second) wanted += text("_{}", names.size());
    return wanted;
  }

  tf::FunctionName function(const Operator& op, const std::string& option, bool is_condition = false) {
    const int64_t number = op.integer(option);
    if (number < 0 || number >= std::ssize(result.file->subgraphs))
      fail(ErrorKind::file, "the file is damaged: a {} calls the subgraph {}, which does not exist", op.op, number);
    const Function wanted{static_cast<int>(number), is_condition};
    if (functions.insert(wanted).second) untranslated.push_back(wanted);
    return {wanted.name()};
  }

  std::string add_to_top(tf::NodeDef node) {
    node.name = fresh_name(node.name);
    return result.model.meta.graph.nodes.emplace(node.name, node).first->first;
  }
};

tf::NodeDef constant_node(std::string name, tf::LazyTensor value) {
  return {std::move(name), "Const", {}, {{"value", std::move(value)}}};
}

tf::NodeDef handle_node(std::string name, const std::string& variable) {
  return {std::move(name), "VarHandleOp", {}, {{"shared_name", variable}}};
}

std::string string_option(const Operator& op, const std::string& key) {
  const auto* held = op.options.contains(key) ? std::get_if<std::string>(&op.options.at(key)) : nullptr;
  return held != nullptr ? *held : "";
}

// A GraphDef of that one node is a tag, a length and the node.
tf::NodeDef flex_node(const Operator& op) {
  std::string graph = "\n";
  std::size_t rest = op.flex_node.size();
  for (; rest > 127; rest >>= 7) graph += static_cast<char>(rest | 128);
  const std::optional<tf::GraphDef> parsed = tf::parse_graph_def(graph + static_cast<char>(rest) + op.flex_node);
  if (!parsed || parsed->nodes.empty()) fail(ErrorKind::file, "the file is damaged: a {} holds no node", op.op);
  return parsed->nodes.begin()->second;
}

// Translates one subgraph, into the top level or into a function.
class Body {
 public:
  Body(Project& project, int number, tf::FunctionDef* function)
      : project_(project),
        file_(project.result.file),
        number_(number),
        subgraph_(file_->subgraphs[number]),
        nodes_(function != nullptr ? function->nodes : project.result.model.meta.graph.nodes),
        tensors_(subgraph_.tensors.size()) {
    for (const TensorId id : subgraph_.inputs) {
      const std::string& name = subgraph_.tensors[id].name;
      tensors_[id] =
          function != nullptr ? function->arguments.emplace_back(project.fresh_name(name)) : add({name, "Placeholder"});
      show(id);
    }
    for (const Operator& op : subgraph_.operators) translate(op);
  }

  // The graph's name for a tensor. One that nothing has computed must be a constant or hold an op's state.
  std::string tensor(TensorId id) {
    const TensorDef& def = subgraph_.tensors[id];
    if (!tensors_[id].empty()) return tensors_[id];
    if (def.is_variable) return tensors_[id] = add(handle_node(def.name, declare_state(id)));
    if (!def.data && !contains(def.shape, 0))
      fail(ErrorKind::file, "the file is damaged: the tensor {} is read before it has a value", def.name);
    return tensors_[id] = add(
               constant_node(def.name, [def] { return def.data ? *def.data : Tensor(def.dtype, fixed_shape(def)); }));
  }

  std::string scalar(const std::string& array) {
    return add({array, "condition", {array}},
               [](const Values& inputs, tf::Canvas& canvas) { return Values{canvas.b.reshape(inputs[0], {})}; });
  }

  const Names& tensors() const { return tensors_; }
  std::string end() { return add_effect({"end", "NoOp"}); }

 private:
  static Extents fixed_shape(const TensorDef& def) {
    Extents shape = def.shape;
    std::ranges::replace(shape, -1, 1);
    return shape;
  }

  std::string add(tf::NodeDef node, tf::Lowering lowering = {}) {
    node.name = project_.fresh_name(node.name);
    if (lowering) project_.result.model.lowerings[node.name] = std::move(lowering);
    return nodes_.emplace(node.name, node).first->first;
  }

  // Effects keep the order of the file.
  std::string add_effect(tf::NodeDef node, tf::Lowering lowering = {}) {
    if (!last_effect_.empty()) node.inputs.push_back("^" + last_effect_);
    return last_effect_ = add(std::move(node), std::move(lowering));
  }

  void show(TensorId id) {
    if (!project_.observe || subgraph_.tensors[id].kind != TensorDef::Kind::array) return;
    add_effect({tensors_[id], "observer", {tensors_[id]}},
               [observe = project_.observe, number = number_, id](const Values& inputs, tf::Canvas& canvas) {
                 observe(number, id, inputs[0], canvas.b);
                 return Values();
               });
  }

  // A variable that starts as zeros. Returns its name.
  std::string declare_state(TensorId id) {
    const TensorDef& def = subgraph_.tensors[id];
    std::string variable = text("{} ({} of subgraph {})", def.name, id, number_);
    if (!project_.initialized.insert(variable).second) return variable;
    const std::string zeros = project_.add_to_top(constant_node(def.name, [def] {
      const int64_t zero = def.dtype == DType::int8 && def.quantization ? def.quantization->zero_points[0] : 0;
      Tensor state = limits::unstored_tensor(def.dtype, fixed_shape(def));
      if (def.dtype != DType::string) std::memset(state.data(), static_cast<int>(zero), state.byte_size());
      return state;
    }));
    const std::string handle = project_.add_to_top(handle_node(def.name, variable));
    project_.initializers.push_back("^" + project_.add_to_top({def.name, "AssignVariableOp", {handle, zeros}}));
    return variable;
  }

  void call_once(const Operator& op) {
    const tf::FunctionName function = project_.function(op, "init_subgraph_index");
    if (project_.initialized.insert(function.name).second)
      project_.initializers.push_back("^" + project_.add_to_top({op.op, "PartitionedCall", {}, {{"f", function}}}));
  }

  // The node for an op that TensorFlow's importer deals with by itself.
  std::optional<tf::NodeDef> native_node(const Operator& op) {
    const auto node = [](const char* kind, NodeAttributes attributes = {}) {
      return tf::NodeDef{"", kind, {}, std::move(attributes)};
    };
    const auto called = [&](const std::string& role, bool is_condition = false) {
      return project_.function(op, role + "_subgraph_index", is_condition);
    };
    const auto type = [&](const char* option) { return tensorflow_type(dtype_of(op.integer(option))); };
    if (!op.flex_node.empty()) return flex_node(op);
    if (op.is_custom) {
      const bool is_callers = std::ranges::count(project_.result.model.custom_ops, op.op, &CustomOp::name) > 0;
      return is_callers ? std::optional(node(op.op.c_str(), attributes_of(op))) : std::nullopt;
    }
    if (op.op == "WHILE") return node("While", {{"cond", called("cond", true)}, {"body", called("body")}});
    if (op.op == "IF") return node("If", {{"then_branch", called("then")}, {"else_branch", called("else")}});
    if (op.op == "STABLEHLO_COMPOSITE") return node("PartitionedCall", {{"f", called("decomposition")}});
    if (op.op == "ASSIGN_VARIABLE") return node("AssignVariableOp");
    if (op.op == "HASHTABLE_IMPORT") return node("LookupTableImportV2");
    if (op.op == "VAR_HANDLE")
      return handle_node("", string_option(op, "container") + "/" + string_option(op, "shared_name"));
    if (op.op != "HASHTABLE") return {};
    return node("HashTableV2", {{"shared_name", text("table {}", op.integer("table_id"))},
                                {"key_dtype", type("key_dtype")},
                                {"value_dtype", type("value_dtype")}});
  }

  void translate(const Operator& op) {
    if (!op.is_custom && op.op == "CALL_ONCE") return call_once(op);
    const std::optional<tf::NodeDef> native = native_node(op);
    tf::NodeDef node = native.value_or(tf::NodeDef{.op = label_of(op)});
    node.name = op.outputs.empty() ? op.op : subgraph_.tensors[op.outputs[0]].name;
    node.inputs.clear();
    bool has_effect = op.outputs.empty() || (native && project_.has_effects && !tf::is_variable(node));
    for (const TensorId id : op.inputs) {
      if (id == no_tensor) continue;
      node.inputs.push_back(tensor(id));
      has_effect |= subgraph_.tensors[id].is_variable || subgraph_.tensors[id].kind == TensorDef::Kind::resource;
    }
    if (tf::is_if(node) && !node.inputs.empty()) node.inputs[0] = scalar(node.inputs[0]);
    tf::Lowering lowering;
    if (const Rule* rule = native ? nullptr : find_rule(node.op)) {
      lowering = [rule, &op, &subgraph = subgraph_, owner = file_](const Values& inputs, tf::Canvas& canvas) {
        return apply_rule(*rule, op, subgraph, inputs, canvas);
      };
    }
    const std::string name = has_effect ? add_effect(node, lowering) : add(node, lowering);
    int result = 0;
    for (const TensorId id : op.outputs) tensors_[id] = text("{}:{}", name, result++);
    for (const TensorId id : lowering ? op.inputs : std::vector<TensorId>()) {
      if (id != no_tensor && subgraph_.tensors[id].is_variable)
        add_effect({name, "AssignVariableOp", {tensors_[id], text("{}:{}", name, result++)}});
    }
    for (const TensorId id : op.outputs) show(id);
  }

  Project& project_;
  std::shared_ptr<const Model> file_;
  int number_;
  const Subgraph& subgraph_;
  decltype(tf::GraphDef::nodes)& nodes_;
  Names tensors_;
  std::string last_effect_;
};

// Supplies what a file may leave out.
Model completed(Model file) {
  for (Subgraph& subgraph : file.subgraphs) {
    for (const TensorId id : subgraph.inputs) subgraph.tensors[id].is_variable = false;
    for (Operator& op : subgraph.operators) {
      if (op.is_custom || find_rule(op.op) == nullptr) continue;
      for (const Field& field : fields_of(*find_builtin(code_of(op.op)))) {
        if (field.fallback != 0) op.options.emplace(field.name, int64_t{field.fallback});
      }
    }
  }
  if (!file.signatures.empty()) return file;
  const auto ports_of = [&](const std::vector<TensorId>& ids) {
    Signature::Ports ports;
    for (const TensorId id : ids) {
      std::string name = file.subgraphs[0].tensors[id].name;
      if (contains(std::views::values(ports), id)) continue;
      if (name.empty() || contains(std::views::keys(ports), name)) name += text("#{}", id);
      ports.emplace_back(name, id);
    }
    return ports;
  };
  file.signatures = {{"serving_default", 0, ports_of(file.subgraphs[0].inputs), ports_of(file.subgraphs[0].outputs)}};
  return file;
}

bool has_state(const Subgraph& subgraph) {
  return std::ranges::any_of(subgraph.tensors,
                             [](const TensorDef& x) { return x.is_variable || x.kind == TensorDef::Kind::resource; });
}

void add_entry_point(Project& project, int number) {
  if (project.result.entry_points.contains(number)) return;
  const Model& file = *project.result.file;
  const Subgraph& subgraph = file.subgraphs[number];
  Body body(project, number, nullptr);
  for (const TensorId id : subgraph.outputs) body.tensor(id);
  project.result.entry_points[number] = {body.tensors(), body.end()};
}

void add_function(Project& project, const Function& wanted) {
  tf::FunctionDef& function = project.result.model.meta.graph.functions[wanted.name()];
  Body body(project, wanted.subgraph, &function);
  for (const TensorId id : project.result.file->subgraphs[wanted.subgraph].outputs)
    function.results.push_back(wanted.is_condition ? body.scalar(body.tensor(id)) : body.tensor(id));
  function.effects = {body.end()};
}

}  // namespace

Translation translate(Model file, std::vector<CustomOp> custom_ops, const Observer& observe) {
  Project project{{std::make_shared<const Model>(completed(std::move(file))), {.custom_ops = std::move(custom_ops)}},
                  observe};
  Translation& result = project.result;
  project.has_effects = observe || std::ranges::any_of(result.file->subgraphs, has_state);
  add_entry_point(project, 0);
  for (const Signature& signature : result.file->signatures) {
    add_entry_point(project, signature.subgraph);
    // The importer looks here for the variables that any signature writes.
    result.model.meta.signatures[signature.key].outputs = {{"end", result.entry_points[signature.subgraph].end}};
  }
  for (; !project.untranslated.empty(); project.untranslated.pop_front())
    add_function(project, project.untranslated.front());
  result.model.meta.init_op = project.add_to_top({"initializer", "NoOp", project.initializers});
  return std::move(result);
}

}  // namespace stoker::tflite
