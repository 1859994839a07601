// Folds what surrounds a convolution or a dense product into its weights, bias and padding. Batch norm is imported as
// a scale and a shift, so it needs no rule of its own.

#include <cmath>

#include "base/convert.h"
#include "ir/axes.h"
#include "ir/match.h"
#include "passes/rules.h"

namespace stoker {
namespace {

// The layer with constant weights that computes `value`, up to reshapes, if nothing else sees its result.
const Op* private_layer(Value value) {
  while (value.has_one_use() && value.producer() != nullptr && keeps_order(*value.producer())) {
    value = value.producer()->input(0);
  }
  const Op* op = value.producer();
  if (op == nullptr || !value.has_one_use() || !is_float(value.dtype())) return nullptr;
  if (op->kind() != OpKind::conv && op->kind() != OpKind::dense && op->kind() != OpKind::conv_transpose) return nullptr;
  return std::ranges::all_of(part(op->inputs(), 1), [](Value x) { return constant_of(x) != nullptr; }) ? op : nullptr;
}

// `value` as a vector with one element for each of `width` features, if it is finite, constant, and repeats with that
// period in row-major order.
Value per_feature(Value value, const Dim& width, Builder& b) {
  const Op* broadcast = value.producer(OpKind::broadcast);
  const Value source = broadcast != nullptr ? broadcast->input(0) : value;
  if (constant_of(source) == nullptr || !width.is_static()) return {};
  const Axes axes = broadcast != nullptr ? broadcast->get<Axes>() : axis_range(0, value.rank());
  const Axes varying = pick(axes, varying_axes(source.shape()));
  const int first = varying.empty() ? value.rank() : varying[0];
  const Shape period = part(value.shape(), first);
  const std::optional<Dim> repeats = is_static(period) ? exact_div(width, product(period)) : std::nullopt;
  if (!repeats || !std::ranges::all_of(to_doubles(*constant_of(source)), [](double x) { return std::isfinite(x); }))
    return {};
  const Value spread = b.broadcast(b.reshape(source, pick(value.shape(), varying)), joined(Shape{*repeats}, period),
                                   positions(axis_range(first - 1, value.rank()), varying));
  return b.reshape(spread, {width});
}

// (x W + b) * s -> x (W s) + b s, and (x W + b) + t -> x W + (b + t); likewise for / and -. Holds when s and t vary
// along the features alone.
Value fold_scale_or_shift(const Op& op, Builder& b) {
  const bool scales = op.kind() == OpKind::mul || op.kind() == OpKind::div;
  if (!scales && op.kind() != OpKind::add && op.kind() != OpKind::sub) return {};
  const Op* layer = private_layer(op.input(0));
  const Value vector = layer != nullptr ? per_feature(op.input(1), layer->result().dim(-1), b) : Value();
  if (!vector) return {};
  if (op.kind() == OpKind::div && contains(to_doubles(*constant_of(before_broadcast(op.input(1)))), 0.0)) return {};
  Values inputs = layer->inputs();
  if (scales) {
    const int feature_axis = inputs[1].rank() - (layer->kind() == OpKind::conv_transpose ? 2 : 1);
    inputs[1] = b.binary(op.kind(), inputs[1], b.broadcast(vector, inputs[1].shape(), {feature_axis}));
  }
  if (inputs.size() > 2) {
    inputs[2] = b.binary(op.kind(), inputs[2], vector);
  } else if (!scales) {
    inputs.push_back(op.kind() == OpKind::add ? vector : b.neg(vector));
  }
  b.set_source(layer->source());
  return b.reshape(b.remake(*layer, inputs), op.result().shape());
}

// The constant that an op of one of these kinds applies to each channel, if nothing else sees its result.
Value per_channel(Value x, OpKind kind, OpKind opposite, Builder& b) {
  const Op* op = x.producer();
  const bool applies = op != nullptr && x.has_one_use() && (op->kind() == kind || op->kind() == opposite);
  const Value vector = applies ? per_feature(op->input(1), x.dim(-1), b) : Value();
  const bool scales = vector && kind == OpKind::mul;
  return scales && contains(to_doubles(*constant_of(before_broadcast(op->input(1)))), 0.0) ? Value() : vector;
}

// conv(x * s) -> conv(x) with scaled weights, and conv(x * s + t) -> conv(x + t / s) likewise. A shift cannot follow,
// since it does not reach the padding.
Value fold_input_scale(const Op& op, Builder& b) {
  if (op.kind() != OpKind::conv || constant_of(op.input(1)) == nullptr || op.input(0).dim(-1) != op.input(1).dim(-2))
    return {};
  Values inputs = op.inputs();
  const Op* last = inputs[0].producer();
  const Value shift = per_channel(inputs[0], OpKind::add, OpKind::sub, b);
  const Value scaled = shift ? last->input(0) : inputs[0];
  const Value scale = per_channel(scaled, OpKind::mul, OpKind::div, b);
  if (!scale) return {};
  const OpKind scaling = scaled.producer()->kind();
  inputs[0] = scaled.producer()->input(0);
  inputs[1] = b.binary(scaling, inputs[1], b.broadcast(scale, inputs[1].shape(), {inputs[1].rank() - 2}));
  if (shift && largest_magnitude(*constant_of(before_broadcast(last->input(1)))) > 0)
    inputs[0] = b.binary(last->kind(), inputs[0], scaling == OpKind::mul ? b.div(shift, scale) : b.mul(shift, scale));
  return b.remake(op, inputs);
}

bool is_known_nonnegative(Value value) {
  const Op* clamp = value.producer(OpKind::min);
  if (clamp != nullptr) return scalar_of(clamp->input(1)) >= 0 && is_known_nonnegative(clamp->input(0));
  const Op* relu = value.producer(OpKind::max);
  return relu != nullptr && scalar_of(relu->input(1)) >= 0;
}

// conv(pad(x, 0)) -> conv(x) with more padding. Holds when only spatial axes are padded. It holds for a max pool too
// when x is never negative and every window still reaches x.
Value fold_padding(const Op& op, Builder& b) {
  const bool pools = op.kind() == OpKind::pool;
  const Op* pad = op.kind() == OpKind::conv || pools ? op.input(0).producer(OpKind::pad) : nullptr;
  if (pad == nullptr || scalar_of(pad->input(1)) != 0) return {};
  const auto& [low, high] = pad->get<Padding>();
  if (low.front() != 0 || high.front() != 0 || low.back() != 0 || high.back() != 0) return {};
  Window window = pools ? op.get<Pool>().window : op.get<Window>();
  for (std::size_t axis = 0; axis < window.strides.size(); ++axis) {
    const Dim widest = max(window.padding.low[axis] += low[axis + 1], window.padding.high[axis] += high[axis + 1]);
    const int64_t size = pools ? op.get<Pool>().sizes[axis] : op.input(1).shape()[axis].value();
    // Libraries refuse, or take slowly, a window that lies wholly in the padding.
    if (!((size - 1) * window.dilations[axis] - widest).is_known_nonnegative()) return {};
  }
  if (!pools) return b.conv(pad->input(0), op.input(1), window, op.optional_input(2));
  if (op.get<Pool>().reducer != Reducer::max || !is_known_nonnegative(pad->input(0))) return {};
  return b.pool(pad->input(0), {Reducer::max, op.get<Pool>().sizes, window});
}

// A pool whose one window is the whole image is a reduction.
Value pool_to_reduce(const Op& op, Builder& b) {
  if (op.kind() != OpKind::pool) return {};
  const auto& [reducer, sizes, window] = op.get<Pool>();
  const Value x = op.input(0);
  const Shape none(sizes.size(), 0);
  if (part(x.shape(), 1, -1) != to_shape(sizes) || window.padding.low != none || window.padding.high != none) return {};
  return b.reshape(b.reduce(reducer, x, axis_range(1, x.rank() - 1)), op.result().shape());
}

bool averages(const Op* op) {
  return op != nullptr && op->kind() == OpKind::pool && op->get<Pool>().reducer == Reducer::mean &&
         is_float(op->result().dtype());
}

bool keeps_size(const Op& pool) { return std::ranges::max(pool.get<Pool>().window.strides) == 1; }

// An average and a layer that takes one pixel at a time commute, so whichever shrinks the data goes first.
Value shrink_first(const Op& op, Builder& b) {
  const Op* inner = op.inputs().empty() || !op.input(0).has_one_use() ? nullptr : op.input(0).producer();
  if (inner == nullptr) return {};
  const auto is_layer = [](const Op& x) {
    return x.kind() == OpKind::conv && is_pointwise(x) && constant_of(x.input(1)) != nullptr;
  };
  const auto apply = [&](const Op& outer, Value x) {
    b.set_source(outer.source());
    return b.remake(outer, joined(Values{x}, part(outer.inputs(), 1)));
  };
  const bool pool_first = averages(&op) && !keeps_size(op) && is_layer(*inner);
  const bool layer_first = averages(inner) && keeps_size(*inner) && is_layer(op) &&
                           op.input(1).dim(-1).value() < op.input(1).dim(-2).value();
  return pool_first || layer_first ? apply(*inner, apply(op, inner->input(0))) : Value();
}

}  // namespace

Rules affine_rules() { return {fold_scale_or_shift, fold_padding, pool_to_reduce}; }

Rules averaging_rules() { return {shrink_first}; }

Rules input_scale_rules() { return {fold_input_scale}; }

}  // namespace stoker
