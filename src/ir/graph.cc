#include "stoker/graph/graph.h"

#include <algorithm>
#include <utility>

#include "base/dtype.h"
#include "ir/axes.h"
#include "ir/match.h"

namespace stoker {
namespace {

// Positions leave room between ops, so that an insertion seldom has to renumber any.
constexpr int64_t spacing = int64_t{1} << 32;

template <class... Arguments>
[[noreturn]] void invalid(fmt::format_string<Arguments...> pattern, Arguments&&... arguments) {
  fail(ErrorKind::usage, "invalid edit: {}", text(pattern, std::forward<Arguments>(arguments)...));
}

}  // namespace

const Dim& Value::dim(int axis) const {
  if (axis < -rank() || axis >= rank()) fail(ErrorKind::model, "{} has no axis {}", type(), axis);
  return shape()[axis < 0 ? axis + rank() : axis];
}

Op* Value::producer(OpKind kind) const {
  Op* op = producer();
  return op != nullptr && op->kind() == kind ? op : nullptr;
}

bool Assumption::holds(const Bindings& bindings) const {
  const int64_t slack = right.evaluate(bindings) - left.evaluate(bindings);
  return relation == Relation::equal ? slack == 0 : slack >= 0;
}

std::string Assumption::to_string() const {
  return text("{} {} {}", left, relation == Relation::equal ? "==" : "<=", right);
}

Graph::Graph() = default;
Graph::Graph(Graph&&) noexcept = default;
Graph& Graph::operator=(Graph&&) noexcept = default;
Graph::~Graph() = default;

Graph Graph::copy() const {
  Graph twin;
  twin.values_ = values_;
  twin.ops_ = ops_;
  const auto op = [&](const Op* own) { return own == nullptr ? nullptr : &twin.ops_[own->id_]; };
  const auto value = [&](Value own) { return Value(&twin.values_[own.id()]); };
  for (Value::Data& data : twin.values_) {
    data.producer = op(data.producer);
    std::ranges::transform(data.consumers, data.consumers.begin(), op);
  }
  for (Op& copied : twin.ops_) {
    std::ranges::transform(copied.inputs_, copied.inputs_.begin(), value);
    std::ranges::transform(copied.results_, copied.results_.begin(), value);
    copied.previous_ = op(copied.previous_);
    copied.next_ = op(copied.next_);
  }
  twin.first_ = op(first_);
  twin.last_ = op(last_);
  for (const Port& port : inputs_) twin.inputs_.push_back({port.name, value(port.value)});
  for (const Port& port : outputs_) twin.outputs_.push_back({port.name, value(port.value)});
  for (const Variable& x : variables_) twin.variables_.push_back({x.name, x.initial, value(x.value), value(x.next)});
  twin.assumptions_ = assumptions_;
  twin.assumed_ = assumed_;
  return twin;
}

Values Graph::arguments() const {
  Values values;
  for (const Port& input : inputs_) values.push_back(input.value);
  for (const Variable& variable : variables_) values.push_back(variable.value);
  return values;
}

Values Graph::results() const {
  Values values;
  for (const Port& output : outputs_) values.push_back(output.value);
  for (const Variable& variable : variables_) values.push_back(variable.next);
  return values;
}

std::vector<Op*> Graph::ops() const {
  std::vector<Op*> ops;
  for (Op* op = first_; op != nullptr; op = op->next_) ops.push_back(op);
  return ops;
}

Values Graph::values() const {
  Values values;
  for (int id = 0; id < value_limit(); ++id) {
    if (const Value value = find_value(id)) values.push_back(value);
  }
  return values;
}

Op* Graph::find_op(int id) const {
  return id < 0 || id >= ops_.size() || ops_[id].erased_ ? nullptr : const_cast<Op*>(&ops_[id]);
}

Value Graph::find_value(int id) const {
  return id < 0 || id >= value_limit() || values_[id].erased ? Value() : Value(const_cast<Value::Data*>(&values_[id]));
}

void Graph::require(const Op& op) const {
  if (find_op(op.id_) != &op) invalid("op {} is not part of this graph", op.id_);
}

void Graph::require(Value value) const {
  if (!value || find_value(value.id()) != value) invalid("a value is not part of this graph");
}

// A null reader comes after every op.
void Graph::require_available(Value value, const Op* reader) const {
  require(value);
  if (reader != nullptr && value.producer() != nullptr && !value.producer()->runs_before(*reader)) {
    invalid("value {} is not computed before op {}", value.id(), reader->id_);
  }
}

Value Graph::new_value(Type type) { return Value(&values_.emplace_back(Value::Data{value_limit(), std::move(type)})); }

Value Graph::add_input(std::string name, Type type) {
  const Value value = inputs_.emplace_back(std::move(name), new_value(std::move(type))).value;
  value.data_->is_argument = true;
  return value;
}

void Graph::add_output(std::string name, Value value) {
  require(value);
  ++value.data_->output_count;
  outputs_.emplace_back(std::move(name), value);
}

void Graph::remove_output(const std::string& name) {
  const auto output = std::ranges::find(outputs_, name, &Port::name);
  if (output == outputs_.end()) invalid("there is no output {}", name);
  --output->value.data_->output_count;
  outputs_.erase(output);
}

Value Graph::add_variable(std::string name, Tensor initial) {
  if (std::ranges::find(variables_, name, &Variable::name) != variables_.end())
    invalid("there is a variable {} already", name);
  const Value value = new_value({initial.dtype(), to_shape(initial.shape())});
  value.data_->is_argument = true;
  value.data_->output_count = 1;
  return variables_.emplace_back(std::move(name), std::move(initial), value, value).value;
}

void Graph::assign_variable(Value variable, Value next) {
  require(next);
  const auto found = std::ranges::find(variables_, variable, &Variable::value);
  if (found == variables_.end()) invalid("the value to assign to is no variable");
  if (next.type() != variable.type())
    invalid("the variable {} is {}, not {}", found->name, variable.type(), next.type());
  --std::exchange(found->next, next).data_->output_count;
  ++next.data_->output_count;
}

Op& Graph::link(Op* position, OpKind kind, Attributes attributes, Origin origin) {
  Op& op = ops_.emplace_back();
  op.id_ = static_cast<int>(ops_.size()) - 1;
  op.kind_ = kind;
  op.attributes_ = std::move(attributes);
  op.origin_ = std::move(origin);
  op.next_ = position;
  op.previous_ = position != nullptr ? position->previous_ : last_;
  (op.previous_ != nullptr ? op.previous_->next_ : first_) = &op;
  (position != nullptr ? position->previous_ : last_) = &op;

  const int64_t low = op.previous_ != nullptr ? op.previous_->position_ : 0;
  op.position_ = low + (position == nullptr ? spacing : (position->position_ - low + 15) / 16);
  if (position == nullptr || op.position_ < position->position_) return op;
  int64_t next_position = 0;
  for (Op* other = first_; other != nullptr; other = other->next_) other->position_ = next_position += spacing;
  return op;
}

Op& Graph::new_op(OpKind kind, Attributes attributes, Origin origin) {
  return link(nullptr, kind, std::move(attributes), std::move(origin));
}

Op& Graph::insert_after(Op& op, OpKind kind, Attributes attributes, Origin origin) {
  require(op);
  return link(op.next_, kind, std::move(attributes), std::move(origin));
}

Op& Graph::insert(Op* position, OpKind kind, Attributes attributes, Values inputs, Type type, Origin origin) {
  return insert(position, kind, std::move(attributes), std::move(inputs), std::vector<Type>{std::move(type)},
                std::move(origin));
}

Op& Graph::insert(Op* position, OpKind kind, Attributes attributes, Values inputs, const std::vector<Type>& types,
                  Origin origin) {
  if (position != nullptr) require(*position);
  for (const Value input : inputs) require_available(input, position);
  Op& op = link(position, kind, std::move(attributes), std::move(origin));
  for (const Value input : inputs) input.data_->consumers.push_back(&op);
  op.inputs_ = std::move(inputs);
  for (const Type& type : types) set_producer(op, new_value(type));
  return op;
}

void Graph::set_origin(Op& op, Origin origin) {
  require(op);
  op.origin_ = std::move(origin);
}

void Graph::set_quantization(Value value, std::optional<Quantization> quantization) {
  require(value);
  if (quantization) {
    const auto& [scales, zero_points, axis] = *quantization;
    const bool per_axis = axis >= 0 && axis < value.rank() && value.dim(axis) == std::ssize(scales);
    if (!is_integer(value.dtype()) || scales.size() != zero_points.size() || (scales.size() != 1 && !per_axis)) {
      invalid("{} scales and {} zero points do not quantize {}", scales.size(), zero_points.size(), value.type());
    }
  }
  value.data_->quantization = std::move(quantization);
}

void Graph::set_producer(Op& op, Value value) {
  require(op);
  require(value);
  if (value.data_->is_argument) invalid("value {} is an input or a variable", value.id());
  if (value.producer() == &op) invalid("op {} produces value {} already", op.id_, value.id());
  for (const Op* consumer : value.consumers()) {
    if (!op.runs_before(*consumer))
      invalid("op {} does not come before op {}, which reads value {}", op.id_, consumer->id_, value.id());
  }
  if (value.producer() != nullptr) remove_producer(value);
  value.data_->producer = &op;
  op.results_.push_back(value);
}

void Graph::remove_producer(Value value) {
  require(value);
  if (value.producer() == nullptr) invalid("value {} has no producer", value.id());
  std::erase(std::exchange(value.data_->producer, nullptr)->results_, value);
}

void Graph::add_consumer(Op& op, Value value) {
  require(op);
  require_available(value, &op);
  op.inputs_.push_back(value);
  value.data_->consumers.push_back(&op);
}

void Graph::remove_consumer(Op& op, Value value) {
  require(op);
  require(value);
  if (std::erase(op.inputs_, value) == 0) invalid("op {} does not read value {}", op.id_, value.id());
  std::erase(value.data_->consumers, &op);
}

void Graph::replace_input(Op& op, Value from, Value to) {
  require(op);
  require(from);
  require_available(to, &op);
  if (!contains(op.inputs_, from)) invalid("op {} does not read value {}", op.id_, from.id());
  const std::size_t uses = std::erase(from.data_->consumers, &op);
  to.data_->consumers.insert(to.data_->consumers.end(), uses, &op);
  std::ranges::replace(op.inputs_, from, to);
}

void Graph::replace_uses(Value from, Value to) {
  require(from);
  require(to);
  for (const Op* consumer : from.consumers()) require_available(to, consumer);
  if (from == to) return;
  for (Op* consumer : std::exchange(from.data_->consumers, {})) {
    *std::ranges::find(consumer->inputs_, from) = to;
    to.data_->consumers.push_back(consumer);
  }
  if (!from.is_output()) return;
  to.data_->output_count += std::exchange(from.data_->output_count, 0);
  for (Port& output : outputs_) {
    if (output.value == from) output.value = to;
  }
  for (Variable& variable : variables_) {
    if (variable.next == from) variable.next = to;
  }
}

void Graph::erase(Op& op) {
  require(op);
  for (const Value input : std::exchange(op.inputs_, {})) std::erase(input.data_->consumers, &op);
  for (const Value result : std::exchange(op.results_, {})) result.data_->producer = nullptr;
  (op.previous_ != nullptr ? op.previous_->next_ : first_) = op.next_;
  (op.next_ != nullptr ? op.next_->previous_ : last_) = op.previous_;
  op.attributes_ = {};
  op.erased_ = true;
}

void Graph::erase(Value value) {
  require(value);
  if (value.is_output() || std::ranges::find(variables_, value, &Variable::value) != variables_.end()) {
    invalid("value {} is an output or a variable", value.id());
  }
  if (value.producer() != nullptr) remove_producer(value);
  for (Op* consumer : std::exchange(value.data_->consumers, {})) std::erase(consumer->inputs_, value);
  if (value.data_->is_argument) std::erase_if(inputs_, [&](const Port& input) { return input.value == value; });
  value.data_->erased = true;
}

bool Graph::erase_if_unused(Value value) {
  const auto is_used = [](Value result) { return !result.consumers().empty() || result.is_output(); };
  bool any_off_gpu = false;
  for (Values candidates{value}; !candidates.empty();) {
    Op* op = candidates.back().producer();
    candidates.pop_back();
    if (op == nullptr || std::ranges::any_of(op->results_, is_used) || matters_by_itself(*op)) continue;
    any_off_gpu = any_off_gpu || op->origin_.off_gpu;
    const Values inputs = op->inputs_;
    const Values results = op->results_;
    erase(*op);
    for (const Value result : results) erase(result);
    candidates = joined(std::move(candidates), inputs);
  }
  return any_off_gpu;
}

void Graph::assume(Assumption assumption) {
  const Dim slack = assumption.right - assumption.left;
  const bool equality = assumption.relation == Assumption::Relation::equal;
  if (equality ? slack == 0 : slack.is_known_nonnegative()) return;
  if ((-slack - 1).is_known_nonnegative() || (equality && (slack - 1).is_known_nonnegative())) {
    fail(ErrorKind::model, "its sizes do not fit: it needs {}", assumption);
  }
  if (equality && assumption.right.to_string() < assumption.left.to_string())
    std::swap(assumption.left, assumption.right);
  if (assumed_.insert(assumption.to_string()).second) assumptions_.push_back(std::move(assumption));
}

}  // namespace stoker
