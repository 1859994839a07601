// Transposes sink toward the outputs until they cancel or a product absorbs them. That is how a channels-first model,
// imported with a transpose on each side of every convolution, ends up with none between its layers.

#include "ir/axes.h"
#include "ir/match.h"
#include "passes/rules.h"

namespace stoker {
namespace {

// transpose(transpose(x)) -> transpose(x)
Value merge_transposes(const Op& op, Builder& b) {
  const Op* inner = op.kind() == OpKind::transpose ? op.input(0).producer(OpKind::transpose) : nullptr;
  return inner != nullptr ? b.transpose(inner->input(0), pick(inner->get<Axes>(), op.get<Axes>())) : Value();
}

// transpose(broadcast(x)) -> broadcast(transpose(x)), on the smaller array.
Value transpose_of_broadcast(const Op& op, Builder& b) {
  const Op* inner = op.kind() == OpKind::transpose ? op.input(0).producer(OpKind::broadcast) : nullptr;
  if (inner == nullptr) return {};
  const Axes landing = pick(inverse(op.get<Axes>()), inner->get<Axes>());
  Axes ascending = landing;
  std::ranges::sort(ascending);
  return b.broadcast(b.transpose(inner->input(0), positions(landing, ascending)), op.result().shape(), ascending);
}

// A transpose that moves only axes of 1 is a reshape.
Value transpose_to_reshape(const Op& op, Builder& b) {
  if (op.kind() != OpKind::transpose) return {};
  const bool in_order = std::ranges::is_sorted(pick(op.get<Axes>(), varying_axes(op.result().shape())));
  return in_order ? b.reshape(op.input(0), op.result().shape()) : Value();
}

// The permutation that all of `inputs` have undergone, apart from those that can undo it for free.
std::optional<Axes> shared_permutation(const Values& inputs) {
  std::optional<Axes> shared;
  for (const Value input : inputs) {
    const Op* transpose = input.producer(OpKind::transpose);
    if (transpose != nullptr && (!shared || *shared == transpose->get<Axes>())) {
      shared = transpose->get<Axes>();
    } else if (constant_of(input) == nullptr) {
      const Op* broadcast = input.producer(OpKind::broadcast);
      if (broadcast == nullptr || broadcast->input(0).producer(OpKind::transpose) != nullptr) return {};
    }
  }
  return shared;
}

// f(transpose(x), transpose(y)) -> transpose(f(x, y)), for elementwise ops, concat and pad.
Value sink_transpose(const Op& op, Builder& b) {
  const bool pads = op.kind() == OpKind::pad;
  if (!is_elementwise(op.kind()) && op.kind() != OpKind::concat && !pads) return {};
  Values inputs = pads ? Values{op.input(0)} : op.inputs();
  const std::optional<Axes> permutation = shared_permutation(inputs);
  if (!permutation) return {};
  const Axes undo = inverse(*permutation);
  for (Value& input : inputs) input = b.transpose(input, undo);
  if (pads) {
    const auto& [low, high] = op.get<Padding>();
    return b.transpose(b.pad(inputs[0], {pick(low, undo), pick(high, undo)}, op.input(1)), *permutation);
  }
  if (op.kind() == OpKind::concat)
    return b.transpose(b.concat(inputs, (*permutation)[op.get<Axis>().index]), *permutation);
  return b.transpose(b.remake(op, inputs), *permutation);
}

// reduce(transpose(x)) -> transpose(reduce(x))
Value reduce_before_transpose(const Op& op, Builder& b) {
  const Op* inner = op.kind() == OpKind::reduce ? op.input(0).producer(OpKind::transpose) : nullptr;
  if (inner == nullptr) return {};
  const auto& [reducer, axes] = op.get<Reduce>();
  const int rank = op.input(0).rank();
  const Axes reduced = pick(inner->get<Axes>(), axes);
  const Axes kept = pick(inner->get<Axes>(), other_axes(axes, rank));
  return b.transpose(b.reduce(reducer, inner->input(0), reduced), positions(other_axes(reduced, rank), kept));
}

}  // namespace

Rules transpose_rules() {
  return {merge_transposes, transpose_of_broadcast, transpose_to_reshape, sink_transpose, reduce_before_transpose};
}

}  // namespace stoker
