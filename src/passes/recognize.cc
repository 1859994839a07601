#include <cmath>
#include <numbers>

#include "base/dtype.h"
#include "ir/axes.h"
#include "ir/match.h"
#include "passes/polynomial.h"
#include "passes/rules.h"

namespace stoker {
namespace {

// Coefficients are matched to a few digits only, which is not what a model in float64 asks for.
bool ends_formula(const Op& op) {
  if (op.kind() < OpKind::add || op.kind() > OpKind::div) return false;
  return is_float(op.result().dtype()) && op.result().dtype() != DType::float64;
}

// An activation is outer(x, f(inner(x))) for a function f and two polynomials.
struct Activation {
  OpKind composite;
  OpKind function;
  std::vector<double> inner;  // the coefficients of x, x^2, ...
  double of_x;                // outer is of_x * x + of_both * x * f
  double of_both;
};

const std::vector<Activation>& activations() {
  constexpr double root_half = std::numbers::sqrt2 / 2;
  constexpr double slope = std::numbers::sqrt2 * std::numbers::inv_sqrtpi;
  static const std::vector<Activation> table{
      {OpKind::swish, OpKind::logistic, {1}, 0, 1},
      {OpKind::gelu, OpKind::erf, {root_half}, 0.5, 0.5},
      {OpKind::gelu, OpKind::erfc, {-root_half}, 0, 0.5},
      {OpKind::gelu_tanh, OpKind::tanh, {slope, 0, slope * 0.044715}, 0.5, 0.5},
  };
  return table;
}

bool matches(const Activation& activation, const Placed& root, const Placed& f, const Placed& x) {
  Polynomial inner;
  for (int i = 0; i < activation.inner.size(); ++i) {
    if (activation.inner[i] != 0) inner.push_back({activation.inner[i], {{x, i + 1}}});
  }
  Polynomial outer{{activation.of_both, {{x}, {f}}}};
  if (activation.of_x != 0) outer.push_back({activation.of_x, {{x}}});
  return same_polynomial(multiply_out(operand_of(f, 0), {x}), inner) &&
         same_polynomial(multiply_out(root, {x, f}), outer);
}

Value recognize_activation(const Op& op, Builder& b) {
  if (!ends_formula(op)) return {};
  const Placed root = place(op.result());
  for (const Placed& f : nearby_operands(root)) {
    for (const Activation& activation : activations()) {
      if (f.value.producer(activation.function) == nullptr) continue;
      for (const Placed& x : nearby_operands(operand_of(f, 0))) {
        if (matches(activation, root, f, x)) return b.unary(activation.composite, spread(x, op.result().shape(), b));
      }
    }
  }
  return {};
}

// A reduction whose result is put back along the axes that it kept, in a frame of its operand's shape.
struct Statistic {
  Placed operand;
  Axes axes;  // the varying ones that it reduces
};

std::optional<Statistic> statistic_of(const Placed& placed, Reducer reducer, const Shape& frame) {
  const Op* op = placed.value.producer(OpKind::reduce);
  if (op == nullptr || op->get<Reduce>().reducer != reducer || op->input(0).shape() != frame) return {};
  const auto is_reduced = [&](int axis) { return contains(op->get<Reduce>().axes, axis); };
  if (placed.axes != filtered(varying_axes(frame), std::not_fn(is_reduced))) return {};
  return Statistic{place(op->input(0)), filtered(varying_axes(frame), is_reduced)};
}

// exp(x) / sum(exp(x)) over one axis, where x may have had its maximum along that axis taken off.
Value recognize_softmax(const Op& op, Builder& b) {
  if (!ends_formula(op)) return {};
  const Shape& frame = op.result().shape();
  const Placed root = place(op.result());
  for (const Placed& total : nearby_operands(root)) {
    const std::optional<Statistic> sum = statistic_of(total, Reducer::sum, frame);
    if (!sum || sum->axes.size() != 1 || sum->operand.value.producer(OpKind::exp) == nullptr) continue;
    if (!same_polynomial(multiply_out(root, {sum->operand, total}), {{1, {{sum->operand}, {total, -1}}}})) continue;
    Placed x = operand_of(sum->operand, 0);
    if (x.value.producer(OpKind::sub) != nullptr) {
      const std::optional<Statistic> peak = statistic_of(operand_of(x, 1), Reducer::max, frame);
      if (peak && peak->axes == sum->axes && peak->operand == operand_of(x, 0)) x = peak->operand;
    }
    return b.softmax(spread(x, frame, b), sum->axes[0]);
  }
  return {};
}

struct Moments {
  Placed x;
  Placed mean;
  Axes axes;
  double epsilon;
};

// Reads `radicand` as mean((x - mean(x))^2) + epsilon, with both means over the same axes.
std::optional<Moments> moments_of(const Placed& radicand, const Shape& frame) {
  const Op* sum = radicand.value.producer(OpKind::add);
  const std::optional<double> epsilon = sum != nullptr ? scalar_of(sum->input(1)) : 0.0;
  const auto variance = statistic_of(sum != nullptr ? operand_of(radicand, 0) : radicand, Reducer::mean, frame);
  if (!epsilon || !variance) return {};
  for (const Placed& mean : nearby_operands(variance->operand)) {
    const std::optional<Statistic> first = statistic_of(mean, Reducer::mean, frame);
    if (!first || first->axes != variance->axes) continue;
    const Placed& x = first->operand;
    const Polynomial square{{1, {{x, 2}}}, {-2, {{x}, {mean}}}, {1, {{mean, 2}}}};
    if (same_polynomial(multiply_out(variance->operand, {x, mean}), square))
      return Moments{x, mean, first->axes, *epsilon};
  }
  return {};
}

// Takes `factor` out of `term`, if it is there.
bool remove(Monomial& term, const Factor& factor) { return std::erase(term.factors, factor) > 0; }

Value multiply_in(Value value, const Monomial& term, Builder& b) {
  for (const auto& [base, power] : term.factors) {
    const Value factor = spread(base, value.shape(), b);
    for (int i = 0; i < std::abs(power); ++i) value = power > 0 ? b.mul(value, factor) : b.div(value, factor);
  }
  return b.mul(value, b.like(value, term.coefficient));
}

// x r g - m r g + rest -> layer_norm(x) g + rest, where m and r are the mean and the inverse deviation of x. Holds
// when they are taken over the last axes.
Value rebuild_layer_norm(const Op& op, const Moments& moments, const Factor& inverse_deviation, Builder& b) {
  const Shape& frame = op.result().shape();
  const int first = moments.axes.at(0);
  if (moments.axes != filtered(varying_axes(frame), [&](int axis) { return axis >= first; })) return {};
  Polynomial of_x;
  Polynomial of_mean;
  Polynomial rest;
  for (Monomial term : multiply_out(place(op.result()), {moments.x, moments.mean, inverse_deviation.base})) {
    if (!remove(term, inverse_deviation)) {
      rest.push_back(term);
    } else if (remove(term, {moments.x})) {
      of_x.push_back(term);
    } else if (remove(term, {moments.mean})) {
      of_mean.push_back({-term.coefficient, term.factors});
    } else {
      return {};
    }
  }
  if (of_x.size() != 1 || !same_polynomial(of_x, of_mean)) return {};
  const Normalization norm{op.result().rank() - first, moments.epsilon};
  Value result = multiply_in(b.make(OpKind::layer_norm, norm, {spread(moments.x, frame, b)}), of_x[0], b);
  for (const Monomial& term : rest) result = b.add(result, multiply_in(b.full(result.type(), 1), term, b));
  return result;
}

Value recognize_layer_norm(const Op& op, Builder& b) {
  if (!ends_formula(op)) return {};
  for (const Placed& root : nearby_operands(place(op.result()))) {
    const bool inverted = root.value.producer(OpKind::rsqrt) != nullptr;
    if (!inverted && root.value.producer(OpKind::sqrt) == nullptr) continue;
    const std::optional<Moments> moments = moments_of(operand_of(root, 0), op.result().shape());
    if (!moments || moments->axes.empty()) continue;
    if (const Value rebuilt = rebuild_layer_norm(op, *moments, {root, inverted ? 1 : -1}, b)) return rebuilt;
  }
  return {};
}

}  // namespace

Rules recognition_rules() { return {recognize_activation, recognize_softmax, recognize_layer_norm}; }

}  // namespace stoker
