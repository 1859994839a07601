// After these rules, a quantized layer with a residual ends in round(sums * a + b + levels * c).

#include "base/convert.h"
#include "ir/match.h"
#include "quantize/leveling.h"

namespace stoker::quantize {
namespace {

bool is_constant(Value x) { return constant_of(before_broadcast(x)) != nullptr; }

// Scaling the value takes no more ops than computing it.
bool absorbs_scale(Value x) {
  const Op* op = x.producer();
  if (op == nullptr || !x.has_one_use()) return false;
  switch (op->kind()) {
    case OpKind::mul: return is_constant(op->input(1));
    case OpKind::max:
    case OpKind::min: return is_constant(op->input(1)) && absorbs_scale(op->input(0));
    case OpKind::add: return absorbs_scale(op->input(0)) || absorbs_scale(op->input(1));
    default: return false;
  }
}

// `scale` is positive.
Value scaled(Value x, Value scale, Builder& b) {
  if (scalar_of(x) == 0) return x;
  if (!absorbs_scale(x)) return b.mul(x, scale);
  const Op& op = *x.producer();
  const Value first = op.kind() == OpKind::mul ? op.input(0) : scaled(op.input(0), scale, b);
  return b.remake(op, {first, scaled(op.input(1), scale, b)});
}

// round(f(x * a) * c + z) -> round(f(x * (a c)) + z)
Value absorb_scale(const Op& op, Builder& b) {
  if (!rounds_to(op.kind())) return {};
  const Op* shift = op.input(0).producer(OpKind::add);
  if (shift != nullptr && !scalar_of(shift->input(1))) return {};
  const Op* scale = (shift != nullptr ? shift : &op)->input(0).producer(OpKind::mul);
  if (scale == nullptr || !is_constant(scale->input(1)) || !absorbs_scale(scale->input(0))) return {};
  if (std::ranges::min(to_doubles(*constant_of(before_broadcast(scale->input(1))))) <= 0) return {};
  const Value x = scaled(scale->input(0), scale->input(1), b);
  return b.remake(op, {shift != nullptr ? b.add(x, shift->input(1)) : x});
}

// Rounding to uint8 is a ReLU by itself.
Value absorb_relu(const Op& op, Builder& b) {
  const Op* relu = op.kind() == OpKind::round_uint8 ? op.input(0).producer(OpKind::max) : nullptr;
  return relu != nullptr && scalar_of(relu->input(1)) == 0 && op.input(0).has_one_use() ? b.remake(op, {relu->input(0)})
                                                                                        : Value();
}

}  // namespace

Rules rescaling_rules() { return {absorb_scale, absorb_relu}; }

}  // namespace stoker::quantize
