// A loop that counts is looked at one step at a time, with its counters written as sizes: first + step. Each value is
// then the same in every step, or a function of the step alone, or depends on the step before. The second kind is
// computed for all steps at once, which makes a recurrent layer's input projection one product. The third is its cell.

#include "base/dtype.h"
#include "eval/known.h"
#include "ir/axes.h"
#include "ir/match.h"
#include "passes/loops.h"
#include "passes/rules.h"
#include "stoker/graph/edit.h"

namespace stoker {
namespace {

const std::string step_name = "step";

enum class Kind : std::uint8_t { unchanging, stepwise, stateful };

// first + step * stride
struct Line {
  Dim first;
  int64_t stride;
};

std::optional<Line> line_of(const Dim& size) {
  const Dim first = size.substitute({{step_name, 0}});
  const Dim stride = size.substitute({{step_name, 1}}) - first;
  const bool is_straight = stride.is_static() && size == first + stride * Dim::symbol(step_name);
  return is_straight ? std::optional<Line>({first, stride.value()}) : std::nullopt;
}

std::optional<Line> line_of(Value x, KnownValues& known) {
  const std::optional<Shape> sizes = x.rank() == 0 && is_integer(x.dtype()) ? known.sizes(x) : std::nullopt;
  return sizes ? line_of(sizes->at(0)) : std::nullopt;
}

// The tests that must all hold for a condition to.
Values tests_in(Value condition, KnownValues& known) {
  if (known.sizes(condition) == Shape{1}) return {};
  const Op* both = condition.producer(OpKind::logical_and);
  return both != nullptr ? joined(tests_in(both->input(0), known), tests_in(both->input(1), known)) : Values{condition};
}

// A size that is not negative exactly when the test holds.
std::optional<Dim> slack_of(Value test, KnownValues& known) {
  const Op* op = test.producer();
  if (op == nullptr || (op->kind() != OpKind::less && op->kind() != OpKind::less_equal) ||
      !is_integer(op->input(0).dtype()))
    return {};
  const std::optional<Shape> left = known.sizes(op->input(0));
  const std::optional<Shape> right = known.sizes(op->input(1));
  return left && right ? std::optional(right->at(0) - left->at(0) - int64_t{op->kind() == OpKind::less}) : std::nullopt;
}

// dense(concat(a, b), w) -> dense(a, the top of w) + dense(b, the rest), so that each can go its own way.
Value split_dense(const Op& op, Builder& b) {
  const Op* concat = op.kind() == OpKind::dense ? op.input(0).producer(OpKind::concat) : nullptr;
  if (concat == nullptr || concat->get<Axis>().index != op.input(0).rank() - 1) return {};
  Value sum;
  Dim row = 0;
  for (const Value x : concat->inputs()) {
    const Value term = b.dense(x, b.slice_axis(op.input(1), 0, row, x.dim(-1)), sum ? Value() : op.optional_input(2));
    sum = sum ? b.add(sum, term) : term;
    row += x.dim(-1);
  }
  return sum;
}

Axes after_steps(Axes axes) {
  for (int& axis : axes) ++axis;
  return axes;
}

class Vectorizer {
 public:
  Vectorizer(Graph& graph, Op& loop)
      : graph_(graph),
        loop_(loop),
        body_(*loop.get<WhileLoop>().body),
        parts_(loop, body_),
        b_(graph, loop),
        outside_(b_) {}

  void run() && {
    if (std::ranges::any_of(body_.ops(), [](const Op* op) { return is_opaque(op->kind()) || op->origin().off_gpu; }))
      return;
    write_step();
    if (!count_steps() || !choose_parts() || !std::ranges::all_of(step_.ops(), [&](const Op* op) { return fits(*op); }))
      return;
    for (const Op* op : step_.ops()) {
      b_.set_source(op->source());
      if (kind(op->result()) == Kind::unchanging) outside_.copy(*op);
      if (kind(op->result()) == Kind::stepwise) outside_[op->result()] = for_all_steps(*op);
    }
    b_.set_source(loop_.source());
    if (may_stop_early()) active_ = active_steps();
    replace_op(graph_, loop_, results());
  }

 private:
  // A piece of the recurrence's state.
  struct Part {
    Value initial;  // in the graph around the loop
    Value before;   // this and the next in the step; empty if the step does not read it
    Value after;
  };

  Kind kind(Value x) const { return kinds_[x.id()]; }
  bool may_stop_early() const { return !limits_.empty() || start_is_own_test_; }
  Value step_output(Value in_body) const { return step_.results()[positions(body_.results(), {in_body})[0]]; }

  void write_step() {
    Builder b(step_);
    Transplant twins(b);
    for (std::size_t i = 0; i < parts_.next.size(); ++i) {
      const Value carried = parts_.carried_in[i];
      const Op* add = parts_.next[i].producer(OpKind::add);
      const std::optional<Line> initial = line_of(parts_.initial[i], known_outside_);
      const std::optional<double> stride =
          initial && add != nullptr && add->input(0) == carried ? scalar_of(add->input(1)) : std::nullopt;
      if (stride) counters_[i] = {initial->first, static_cast<int64_t>(*stride)};
      twins[carried] = stride ? b.size(carried.dtype(), initial->first + counters_[i].stride * Dim::symbol(step_name))
                              : states_[i] = step_.add_input("state", carried.type());
    }
    for (std::size_t i = 0; i < parts_.unchanging.size(); ++i) {
      outside_[twins[parts_.unchanging_in[i]] = step_.add_input("unchanging", parts_.unchanging_in[i].type())] =
          parts_.unchanging[i];
    }
    for (const Op* op : body_.ops()) twins.copy(*op);
    for (const auto& [name, value] : body_.outputs()) step_.add_output(name, twins[value]);
    fold_sizes(step_);
    simplify(step_, {split_dense});
    erase_unused(step_);

    kinds_.resize(step_.value_limit());
    for (const auto& [index, state] : states_) kinds_[state.id()] = Kind::stateful;
    for (const Op* op : step_.ops()) {
      Kind& own = kinds_[op->result().id()] = symbols_at(*op).contains(step_name) ? Kind::stepwise : Kind::unchanging;
      for (const Value input : op->inputs()) own = std::max(own, kind(input));
    }
  }

  // Tests against sizes give the number of steps. One against data, such as the longest of some lengths, may end the
  // loop sooner, and the steps after that then change nothing.
  bool count_steps() {
    Shape first_slacks;
    for (const Value test : tests_in(step_output(parts_.again), known_)) {
      const std::optional<Dim> slack = slack_of(test, known_);
      if (const std::optional<Line> line = slack ? line_of(*slack) : std::nullopt; line && line->stride == -1) {
        first_slacks.push_back(line->first + 1);
        continue;
      }
      const Op* less = test.producer(OpKind::less);
      const std::optional<Line> count = less != nullptr ? line_of(less->input(0), known_) : std::nullopt;
      if (!count || count->stride <= 0 || kind(less->input(1)) != Kind::unchanging) return false;
      limits_.emplace_back(*count, less->input(1));
    }
    Shape start_slacks;
    for (const Value test : tests_in(parts_.start, known_outside_)) {
      const std::optional<Dim> slack = slack_of(test, known_outside_);
      if (slack) start_slacks.push_back(*slack);
      start_is_own_test_ = start_is_own_test_ || !slack || !contains(first_slacks, *slack);
    }
    const auto holds_at_start = [&](const Dim& slack) {
      return slack.is_known_nonnegative() || contains(start_slacks, slack);
    };
    if (first_slacks.empty() || !std::ranges::all_of(first_slacks, holds_at_start)) return false;
    steps_ = first_slacks[0] + 1;
    for (const Dim& slack : first_slacks) steps_ = min(steps_, slack + 1);
    steps_ = max(steps_, 0);
    const auto is_read = [&](const auto& counter) {
      return parts_.final[counter.first].is_output() || !parts_.final[counter.first].consumers().empty();
    };
    return !may_stop_early() || std::ranges::none_of(counters_, is_read);
  }

  // Whether all steps may be taken to stay below `extent`. What a step that may not run would touch must be certain.
  bool stays_within(const Line& line, const Dim& extent) const {
    const Dim last = line.first + (steps_ - 1) * line.stride;
    const auto holds = [&](const Dim& slack) {
      return slack.is_known_nonnegative() || (!may_stop_early() && !(-slack - 1).is_known_nonnegative());
    };
    return holds(line.stride < 0 ? last : line.first) && holds(extent - 1 - (line.stride < 0 ? line.first : last));
  }

  bool choose_parts() {
    for (const auto& [index, state] : states_)
      pieces_.push_back({parts_.initial[index], state, step_output(parts_.next[index])});
    for (std::size_t i = 0; i < parts_.lists.size(); ++i) {
      const Value list = parts_.lists[i];
      const Value row = step_output(parts_.rows[i]);
      if (is_host_only(row.dtype())) return false;
      const std::optional<Line> place = line_of(step_output(parts_.positions[i]), known_);
      if (!place || std::abs(place->stride) > 1 || list.type() != parts_.final_lists[i].type() ||
          !stays_within(*place, list.dim(0)))
        return false;
      const std::size_t same = std::ranges::find(pieces_, row, &Part::after) - pieces_.begin();
      list_pieces_.push_back(place->stride == 0 ? pieces_.size() : same);
      // A list of one place keeps the last row, as a state does.
      if (place->stride == 0) {
        if (list.dim(0) != 1) return false;
        pieces_.push_back({b_.reshape(list, row.shape()), {}, row});
      } else if (kind(row) == Kind::stateful && same == pieces_.size()) {
        pieces_.push_back({b_.full(row.type(), 0), {}, row});
      }
    }
    return std::ranges::all_of(pieces_, [&](const Part& x) {
      return suits_cell(x.after) && x.after.dtype() == DType::float32 && x.initial.type() == x.after.type() &&
             (!x.before || x.before.type() == x.after.type());
    });
  }

  bool suits_cell(Value x) const {
    return x.rank() == 2 && x.dim(0) == pieces_.at(0).after.dim(0) && x.dim(1).is_static() && x.dim(1) != 0 &&
           !is_host_only(x.dtype());
  }

  bool fits(const Op& op) {
    const auto is_unchanging = [&](Value x) { return kind(x) == Kind::unchanging; };
    if (kind(op.result()) == Kind::stateful) {
      const bool multiplies =
          op.kind() == OpKind::dense && constant_of(op.input(1)) != nullptr && op.result().dtype() == DType::float32;
      const auto is_on_device = [](Value x) { return !is_host_only(x.dtype()); };
      return suits_cell(op.result()) && std::ranges::all_of(op.inputs(), is_on_device) &&
             (multiplies || is_elementwise(op.kind()) || op.kind() == OpKind::slice);
    }
    const std::optional<Line> index = op.kind() == OpKind::gather ? line_of(op.input(1), known_) : std::nullopt;
    if (index && index->stride != 0)
      return is_unchanging(op.input(0)) && stays_within(*index, op.input(0).dim(op.get<Gather>().axis));
    if (kind(op.result()) == Kind::unchanging) return is_harmless(op);
    if (!is_harmless(op) && may_stop_early()) return false;
    switch (op.kind()) {
      case OpKind::sizes: return line_of(op.result(), known_).has_value();
      case OpKind::gather: return is_unchanging(op.input(0)) && op.get<Gather>().axis == 0;
      case OpKind::dense: return std::ranges::all_of(part(op.inputs(), 1), is_unchanging);
      case OpKind::concat:
      case OpKind::reduce:
      case OpKind::dot:
      case OpKind::softmax:
      case OpKind::layer_norm: return true;
      default: return is_elementwise(op.kind()) || is_view(op.kind());
    }
  }

  Value sequence_of(Value x) {
    return kind(x) == Kind::unchanging ? b_.broadcast_to(outside_[x], joined(Shape{steps_}, x.shape())) : outside_[x];
  }

  Value along(const Line& line, DType dtype) {
    return b_.add(b_.mul(b_.iota(dtype, {steps_}, 0), b_.size(dtype, line.stride)), b_.size(dtype, line.first));
  }

  // The op with one more axis in front, for the steps.
  Value for_all_steps(const Op& op) {
    const Type type{op.result().dtype(), joined(Shape{steps_}, op.result().shape())};
    if (op.kind() == OpKind::sizes) return along(*line_of(op.result(), known_), type.dtype);
    if (op.kind() == OpKind::dense) return b_.remake(op, outside_.twins_of(op.inputs()));
    if (op.kind() == OpKind::gather) {
      const std::optional<Line> index = line_of(op.input(1), known_);
      if (!index) return b_.gather(outside_[op.input(0)], outside_[op.input(1)], 0);
      const int axis = op.get<Gather>().axis;
      return b_.transpose(b_.slice_axis(outside_[op.input(0)], axis, index->first, steps_, index->stride),
                          joined(Axes{axis}, other_axes({axis}, op.input(0).rank())));
    }
    Attributes attributes = op.attributes();
    if (auto* axes = std::get_if<Axes>(&attributes)) *axes = joined(Axes{0}, after_steps(*axes));
    if (auto* axis = std::get_if<Axis>(&attributes)) ++axis->index;
    if (auto* reduce = std::get_if<Reduce>(&attributes)) reduce->axes = after_steps(reduce->axes);
    if (auto* slice = std::get_if<Slice>(&attributes))
      *slice = {joined(Shape{0}, slice->starts), joined(Extents{1}, slice->steps)};
    Values inputs;
    for (const Value input : op.inputs()) inputs.push_back(sequence_of(input));
    if (const auto* dot = std::get_if<Dot>(&attributes))
      return b_.dot(inputs[0], inputs[1], {"#" + dot->lhs, "#" + dot->rhs, "#" + dot->result});
    return b_.make(op.kind(), attributes, inputs, type);
  }

  // Each step runs if the one before it said so.
  Value active_steps() {
    Value active = b_.broadcast_to(parts_.start, {steps_});
    const Value is_first = b_.equal(b_.iota(DType::int32, {steps_}, 0), b_.scalar(DType::int32, 0));
    for (const auto& [count, limit] : limits_) {
      const Value is_below = b_.less(along({count.first - count.stride, count.stride}, limit.dtype()), outside_[limit]);
      active = b_.binary(OpKind::logical_and, active, b_.binary(OpKind::logical_or, is_first, is_below));
    }
    return active;
  }

  // Views and constants are repeated in the cell, so that it reads each array where that lies.
  void collect_operands(Value x, Values& operands) const {
    const Op* op = x.producer();
    if (kind(x) == Kind::stateful || constant_of(x) != nullptr || contains(operands, x)) return;
    op != nullptr&& is_view(op->kind()) ? collect_operands(op->input(0), operands) : operands.push_back(x);
  }

  Value history() {
    const std::vector<Op*> stateful =
        filtered(step_.ops(), [&](const Op* op) { return kind(op->result()) == Kind::stateful; });
    Values read;
    for (const Op* op : stateful) std::ranges::for_each(op->inputs(), [&](Value x) { collect_operands(x, read); });
    for (const Part& piece : pieces_) collect_operands(piece.after, read);
    const auto is_sequence = [&](Value x) { return kind(x) == Kind::stepwise; };
    const Values sequences = filtered(read, is_sequence);
    read = joined(sequences, filtered(read, std::not_fn(is_sequence)));

    Graph cell;
    Builder b(cell);
    Transplant twins(b);
    Values before;
    Values initial;
    for (const Part& piece : pieces_) {
      before.push_back(cell.add_input("part", piece.after.type()));
      initial.push_back(piece.initial);
      if (piece.before) twins[piece.before] = before.back();
    }
    const Value is_active = active_ ? cell.add_input("active", {DType::boolean, {}}) : Value();
    for (const Value x : read) twins[x] = cell.add_input(is_sequence(x) ? "step" : "unchanging", x.type());
    for (const Op* op : step_.ops()) {
      const bool may_be_needed =
          kind(op->result()) == Kind::stateful || op->kind() == OpKind::constant || is_view(op->kind());
      if (may_be_needed && std::ranges::all_of(op->inputs(), [&](Value x) { return twins.has(x); })) twins.copy(*op);
    }
    for (std::size_t i = 0; i < pieces_.size(); ++i) {
      cell.add_output(text("part {}", i),
                      active_ ? b.select(is_active, twins[pieces_[i].after], before[i]) : twins[pieces_[i].after]);
    }
    erase_unused(cell);
    Values operands{b_.concat(initial, 1)};
    if (active_) operands.push_back(active_);
    const Recurrence layer{std::make_shared<const Graph>(std::move(cell)),
                           static_cast<int>(sequences.size() + operands.size() - 1)};
    const Type type{DType::float32, joined(Shape{steps_ + 1}, operands[0].shape())};
    return b_.make(OpKind::recurrence, layer, joined(operands, outside_.twins_of(read)), type);
  }

  Values results() {
    const Value states = pieces_.empty() ? Value() : history();
    const auto history_of = [&](std::size_t piece, const Dim& first, const Dim& count) {
      Dim column = 0;
      for (const Part& earlier : std::span(pieces_).first(piece)) column += earlier.after.dim(1);
      return b_.slice(states, {first, 0, column}, joined(Shape{count}, pieces_[piece].after.shape()));
    };
    Values results(parts_.final.size());
    for (const auto& [index, line] : counters_)
      results[index] = b_.size(parts_.final[index].dtype(), line.first + steps_ * line.stride);
    std::size_t piece = 0;
    for (const auto& [index, state] : states_)
      results[index] = b_.reshape(history_of(piece++, steps_, 1), state.shape());
    for (std::size_t i = 0; i < parts_.lists.size(); ++i) {
      const Value row = step_output(parts_.rows[i]);
      const Line place = *line_of(step_output(parts_.positions[i]), known_);
      const std::size_t own = list_pieces_[i];
      results.push_back(place.stride == 0
                            ? history_of(own, steps_, 1)
                            : written(parts_.lists[i], place,
                                      kind(row) == Kind::stateful ? history_of(own, 1, steps_) : sequence_of(row)));
    }
    return results;
  }

  Value written(Value list, const Line& place, Value rows) {
    if (active_)
      rows = b_.select(b_.broadcast(active_, rows.shape(), {0}), rows,
                       b_.slice_axis(list, 0, place.first, steps_, place.stride));
    const Dim first = place.stride > 0 ? place.first : place.first + 1 - steps_;
    Values stretches{place.stride > 0 ? rows : b_.reverse(rows, {0})};
    if (first != 0) stretches.insert(stretches.begin(), b_.slice_axis(list, 0, 0, first));
    if (first + steps_ != list.dim(0))
      stretches.push_back(b_.slice_axis(list, 0, first + steps_, list.dim(0) - first - steps_));
    return b_.concat(stretches, 0);
  }

  Graph& graph_;
  Op& loop_;
  const Graph& body_;
  const LoopParts parts_;
  Builder b_;
  KnownValues known_outside_;

  Graph step_;
  KnownValues known_;
  std::vector<Kind> kinds_;
  Transplant outside_;  // the step's values around the loop; a stepwise one for all steps
  // By their place among the carried values.
  std::map<std::size_t, Line> counters_;
  std::map<std::size_t, Value> states_;
  std::vector<Part> pieces_;
  std::vector<std::size_t> list_pieces_;  // which piece has each list's rows

  Dim steps_;
  std::vector<std::pair<Line, Value>> limits_;
  bool start_is_own_test_ = false;
  Value active_;
};

}  // namespace

void vectorize_loop(Graph& graph, Op& loop) { Vectorizer(graph, loop).run(); }

}  // namespace stoker
