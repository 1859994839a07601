#include <array>

#include <limits>
#include "import/tf/numbers.h"
#include "import/tf/rules.h"

namespace stoker::tf {
namespace {

Value log_probabilities(Value logits, Builder& b) {
  if (logits.rank() != 2) fail(ErrorKind::model, "it needs a matrix of logits, not {}", logits.type());
  const Value shifted = b.sub(logits, b.reduce_in_place(Reducer::max, logits, {1}));
  return b.sub(shifted,
               b.broadcast(b.unary(OpKind::log, b.reduce(Reducer::sum, b.exp(shifted), {1})), logits.shape(), {0}));
}

// Both give the loss and its gradient.
Values cross_entropy(const Node& node, Builder& b) {
  const Value labels = node.input(1);
  const Value logs =
      log_probabilities(b.broadcast_to(node.input(0), b.broadcast_shape(node.input(0).shape(), labels.shape())), b);
  return {b.reduce(Reducer::sum, b.mul(labels, b.neg(logs)), {1}), b.sub(b.exp(logs), labels)};
}

Values sparse_cross_entropy(const Node& node, Builder& b) {
  const Value labels = node.input(1);
  const Value logs = log_probabilities(node.input(0), b);
  const Value is_label = b.equal(b.iota(labels.dtype(), logs.shape(), 1), b.broadcast(labels, logs.shape(), {0}));
  return {b.neg(b.gather(logs, labels, 1, 1)), b.sub(b.exp(logs), b.cast(is_label, logs.dtype()))};
}

// For each of two shapes, the axes along which it is stretched to meet the other. A named size counts as not being 1:
// if it is, summing over it changes nothing.
Values broadcast_gradient_args(const Node& node, Builder& b) {
  const std::array shapes{node.sizes(0), node.sizes(1)};
  const int64_t rank = std::ssize(b.broadcast_shape(shapes[0], shapes[1]));
  Values results;
  for (const Shape& shape : shapes) {
    const Shape padded = joined(Shape(rank - shape.size(), 1), shape);
    Shape axes;
    for (int64_t axis = 0; axis < rank && shapes[0] != shapes[1]; ++axis) {
      if (padded[axis] == 1) axes.emplace_back(axis);
    }
    results.push_back(b.sizes(node.input(0).dtype(), {std::ssize(axes)}, axes));
  }
  return results;
}

Value check_numerics(const Node& node, Builder& /*b*/) {
  return node.host("check_finite", {node.input(0)}, {node.input(0).type()},
                   {{"message", host::attribute(node.attr<std::string>("message", ""))}})[0];
}

// (scores [batch, classes], targets, k). A target that is no class, or whose row is not finite, is never among them.
Value in_top_k(const Node& node, Builder& b) {
  const Value scores = node.input(0);
  if (scores.rank() != 2) fail(ErrorKind::model, "it needs a matrix of scores, not {}", scores.type());
  const Value targets = b.cast(node.input(1), DType::int64);
  const Value count = node.op() == "InTopK" ? b.size(DType::int64, node.attr<int64_t>("k")) : node.input(2);
  const Value classes = clamped(targets, scores.dim(1) - 1, b);
  const Value own = b.broadcast(b.gather(scores, classes, 1, 1), scores.shape(), {0});
  const Value better = b.reduce(Reducer::sum, b.cast(b.greater(scores, own), count.dtype()), {1});
  const Value finite = b.less(b.unary(OpKind::abs, scores), b.like(scores, std::numeric_limits<double>::infinity()));
  const Value is_valid = b.binary(OpKind::logical_and, b.equal(classes, targets), b.reduce(Reducer::all, finite, {1}));
  return b.binary(OpKind::logical_and, is_valid, b.less(better, count));
}

constexpr auto rules = std::to_array<Rule>({
    {"BroadcastGradientArgs", broadcast_gradient_args, "r0 r1 "},
    {"CheckNumerics", check_numerics},
    {"InTopK", in_top_k},
    {"InTopKV2", in_top_k},
    {"SoftmaxCrossEntropyWithLogits", cross_entropy, "loss backprop "},
    {"SparseSoftmaxCrossEntropyWithLogits", sparse_cross_entropy, "loss backprop "},
});

}  // namespace

std::span<const Rule> training_rules() { return rules; }

}  // namespace stoker::tf
