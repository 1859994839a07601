#include "base/dtype.h"
#include "ir/axes.h"
#include "ir/expand.h"
#include "ir/match.h"
#include "passes/rules.h"

namespace stoker {
namespace {

// A product seen from one of its operands.
struct Side {
  Value own;
  std::string own_labels;
  Value other;
  std::string other_labels;
  std::string result;
  bool on_left;

  Value build(Builder& b) const {
    return on_left ? b.dot(own, other, {own_labels, other_labels, result})
                   : b.dot(other, own, {other_labels, own_labels, result});
  }
};

// Makes a rule for dots out of a rule for either of their operands.
Rule on_either_side(Value (*rule)(Side, const Op&, Builder&)) {
  return [rule](const Op& op, Builder& b) {
    if (op.kind() != OpKind::dot) return Value();
    const auto& [lhs, rhs, result] = op.get<Dot>();
    const Value rewritten = rule({op.input(1), rhs, op.input(0), lhs, result, false}, op, b);
    return rewritten ? rewritten : rule({op.input(0), lhs, op.input(1), rhs, result, true}, op, b);
  };
}

// dot(transpose(a), b) -> dot(a, b) with the axes relabelled. Holds for any permutation.
Value absorb_transpose(Side side, const Op& /*dot*/, Builder& b) {
  const Op* transpose = side.own.producer(OpKind::transpose);
  if (transpose == nullptr) return {};
  side.own = transpose->input(0);
  side.own_labels = pick(side.own_labels, inverse(transpose->get<Axes>()));
  return side.build(b);
}

// transpose(dot(a, b)) -> dot(a, b) with the result relabelled.
Value absorb_result_transpose(const Op& op, Builder& b) {
  const Op* dot = op.kind() == OpKind::transpose ? op.input(0).producer(OpKind::dot) : nullptr;
  if (dot == nullptr || !op.input(0).has_one_use()) return {};
  const auto& [lhs, rhs, result] = dot->get<Dot>();
  return b.dot(dot->input(0), dot->input(1), {lhs, rhs, pick(result, op.get<Axes>())});
}

// dot(broadcast(a), b) -> dot(a, b). Holds for the repeated axes that b has too and that are not summed.
Value absorb_broadcast(Side side, const Op& /*dot*/, Builder& b) {
  const Op* broadcast = side.own.producer(OpKind::broadcast);
  if (broadcast == nullptr) return {};
  const Axes kept = filtered(axis_range(0, side.own.rank()), [&](int axis) {
    const char label = side.own_labels[axis];
    return contains(broadcast->get<Axes>(), axis) || !contains(side.other_labels, label) ||
           !contains(side.result, label);
  });
  if (kept.size() == side.own.rank()) return {};
  side.own = b.broadcast(broadcast->input(0), pick(side.own.shape(), kept), positions(kept, broadcast->get<Axes>()));
  side.own_labels = pick(side.own_labels, kept);
  return side.build(b);
}

// dot(reshape(transpose(a)), b) -> reshape(dot(transpose(a), reshape(b))). Holds when the reshape only merges axes,
// as it does in `tensordot`, and lets the transpose be absorbed.
Value absorb_merge(Side side, const Op& dot, Builder& b) {
  const Op* reshape = side.own.producer(OpKind::reshape);
  if (reshape == nullptr || reshape->input(0).producer(OpKind::transpose) == nullptr) return {};
  const Value split = reshape->input(0);
  std::map<char, std::string> pieces;
  std::string labels;
  for (int axis = 0; axis < side.own.rank(); ++axis) {
    std::string& group = pieces[side.own_labels[axis]];
    for (Dim size = 1; size != side.own.dim(axis); labels += group.back()) {
      if (labels.size() == split.rank()) return {};
      size *= split.shape()[labels.size()];
      group += static_cast<char>('A' + labels.size());
    }
  }
  if (labels.size() != split.rank()) return {};
  const auto relabelled = [&](const std::string& old) {
    return join(old, "", [&](char label) { return pieces.contains(label) ? pieces[label] : std::string(1, label); });
  };
  const std::string other_labels = relabelled(side.other_labels);
  const Shape other_shape =
      pick(joined(split.shape(), side.other.shape()), positions(labels + side.other_labels, other_labels));
  side = {split, labels, b.reshape(side.other, other_shape), other_labels, relabelled(side.result), side.on_left};
  return b.reshape(side.build(b), dot.result().shape());
}

// dot(x, w) -> dense(x, w as a matrix). Holds for constant w that shares no axis with x but the summed ones, and
// whose own axes come last in the result.
Value to_dense(Side side, const Op& dot, Builder& b) {
  if (constant_of(side.own) == nullptr || !is_float(side.own.dtype())) return {};
  const auto in_weights = [&](char label) { return contains(side.own_labels, label); };
  const std::string summed = filtered(side.other_labels, in_weights);
  const std::string rows = filtered(side.result, std::not_fn(in_weights));
  const std::string columns = filtered(side.result, in_weights);
  if (rows + columns != side.result || summed.size() + columns.size() != side.own_labels.size()) return {};

  const Dim depth = product(pick(side.own.shape(), positions(side.own_labels, summed)));
  const Dim width = product(pick(side.own.shape(), positions(side.own_labels, columns)));
  const Value weights = b.reshape(b.transpose(side.own, positions(side.own_labels, summed + columns)), {depth, width});
  const Value x = b.transpose(side.other, positions(side.other_labels, rows + summed));
  const Shape shape = joined(part(x.shape(), 0, static_cast<int>(rows.size())), {depth});
  return b.reshape(b.dense(b.reshape(x, shape), weights), dot.result().shape());
}

// dense(reshape(x)) -> reshape(dense(x)), where the reshape leaves the last axis alone. Siblings then share x.
Value dense_before_reshape(const Op& op, Builder& b) {
  const Op* reshape = op.kind() == OpKind::dense ? op.input(0).producer(OpKind::reshape) : nullptr;
  if (reshape == nullptr) return {};
  const Value x = reshape->input(0);
  if (x.rank() == 0 || x.dim(-1) != op.input(0).dim(-1)) return {};
  return b.reshape(b.dense(x, op.input(1), op.optional_input(2)), op.result().shape());
}

// dense(transpose(x)) -> transpose(dense(x)), where the transpose leaves the last axis alone. The rows are then one
// matrix again.
Value dense_before_transpose(const Op& op, Builder& b) {
  const Op* transpose = op.kind() == OpKind::dense ? op.input(0).producer(OpKind::transpose) : nullptr;
  if (transpose == nullptr || transpose->get<Axes>().back() != op.input(0).rank() - 1) return {};
  return b.transpose(b.dense(transpose->input(0), op.input(1), op.optional_input(2)), transpose->get<Axes>());
}

// dot(a, b) -> a * b, where one term is summed.
Value multiply_outright(const Op& op, Builder& b) {
  if (op.kind() != OpKind::dot || !is_float(op.result().dtype())) return {};
  const auto& [lhs, rhs, result] = op.get<Dot>();
  const auto shown_in = [&](const std::string& labels) {
    return positions(labels, filtered(result, [&](char label) { return contains(labels, label); }));
  };
  const auto sums_nothing = [&](Value x, const std::string& labels) {
    return product(pick(x.shape(), other_axes(shown_in(labels), x.rank()))) == 1;
  };
  if (!sums_nothing(op.input(0), lhs) || !sums_nothing(op.input(1), rhs)) return {};
  const auto spread = [&](Value x, const std::string& labels) {
    const Axes shown = shown_in(labels);
    const Value ordered = b.transpose(x, joined(shown, other_axes(shown, x.rank())));
    return b.broadcast(b.reshape(ordered, pick(x.shape(), shown)), op.result().shape(),
                       positions(result, pick(labels, shown)));
  };
  return b.mul(spread(op.input(0), lhs), spread(op.input(1), rhs));
}

Value expand_shallow_dense(const Op& op, Builder& b) {
  return op.kind() == OpKind::dense && op.input(0).dim(-1) == 1 ? expand(op, op.inputs(), b) : Value();
}

}  // namespace

Rules outer_product_rules() { return {expand_shallow_dense, multiply_outright}; }

Rules product_rules() {
  return {on_either_side(absorb_transpose), absorb_result_transpose, on_either_side(absorb_broadcast),
          on_either_side(absorb_merge)};
}

Rules dense_rules() { return {on_either_side(to_dense), dense_before_reshape, dense_before_transpose}; }

}  // namespace stoker
