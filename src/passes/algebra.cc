#include <cmath>

#include "base/dtype.h"
#include "ir/match.h"
#include "passes/rules.h"

namespace stoker {
namespace {

bool is_constant(Value value) { return constant_of(before_broadcast(value)) != nullptr; }

// c + x -> x + c, for every commutative op, so that later rules look for constants on the right alone.
Value constant_to_right(const Op& op, Builder& b) {
  switch (op.kind()) {
    case OpKind::add:
    case OpKind::mul:
    case OpKind::max:
    case OpKind::min:
    case OpKind::logical_and:
    case OpKind::logical_or: break;
    default: return {};
  }
  return is_constant(op.input(0)) && !is_constant(op.input(1)) ? b.remake(op, {op.input(1), op.input(0)}) : Value();
}

// x + 0, x - 0, x * 1, x / 1, x ^ 1, x and true, x or false -> x. The sign of a zero may change.
Value drop_identity(const Op& op, Builder& /*b*/) {
  const auto if_operand_is = [&](double identity) {
    return scalar_of(op.input(1)) == identity ? op.input(0) : Value();
  };
  switch (op.kind()) {
    case OpKind::add:
    case OpKind::sub:
    case OpKind::logical_or: return if_operand_is(0);
    case OpKind::mul:
    case OpKind::div:
    case OpKind::pow:
    case OpKind::logical_and: return if_operand_is(1);
    default: return {};
  }
}

// x ^ 2 -> x * x, and x ^ 3 -> x * x * x.
Value multiply_out_power(const Op& op, Builder& b) {
  const std::optional<double> exponent = op.kind() == OpKind::pow ? scalar_of(op.input(1)) : std::nullopt;
  if (exponent != 2 && exponent != 3) return {};
  const Value square = b.mul(op.input(0), op.input(0));
  return exponent == 2 ? square : b.mul(square, op.input(0));
}

// select(true, a, b) -> a, select(false, a, b) -> b, select(c, a, a) -> a, select(not c, a, b) -> select(c, b, a).
Value decide_select(const Op& op, Builder& b) {
  if (op.kind() != OpKind::select) return {};
  if (const std::optional<double> condition = scalar_of(op.input(0))) return op.input(*condition != 0 ? 1 : 2);
  if (op.input(1) == op.input(2)) return op.input(1);
  const Op* negation = op.input(0).producer(OpKind::logical_not);
  return negation != nullptr ? b.select(negation->input(0), op.input(2), op.input(1)) : Value();
}

// -(-x) -> x, and not not x -> x.
Value cancel_negation(const Op& op, Builder& /*b*/) {
  if (op.kind() != OpKind::neg && op.kind() != OpKind::logical_not) return {};
  const Op* inner = op.input(0).producer(op.kind());
  return inner != nullptr ? inner->input(0) : Value();
}

// cast(cast(x)) -> cast(x). Holds when the inner cast widens within its kind, and so loses nothing.
Value merge_casts(const Op& op, Builder& b) {
  const Op* inner = op.kind() == OpKind::cast ? op.input(0).producer(OpKind::cast) : nullptr;
  if (inner == nullptr) return {};
  const DType from = inner->input(0).dtype();
  const DType via = inner->result().dtype();
  const bool same_kind = is_float(from) == is_float(via) && (is_unsigned(from) || !is_unsigned(via));
  const bool exact = from == DType::boolean || (same_kind && size_of(via) > size_of(from));
  return exact ? b.cast(inner->input(0), op.result().dtype()) : Value();
}

// cast(gather(table)) -> gather(cast(table)), from a constant of float64, as NumPy leaves one, to float32.
Value narrow_table(const Op& op, Builder& b) {
  const Op* gather = op.kind() == OpKind::cast ? op.input(0).producer(OpKind::gather) : nullptr;
  if (gather == nullptr || !op.input(0).has_one_use() || gather->result().dtype() != DType::float64) return {};
  const Value table = gather->input(0);
  if (constant_of(table) == nullptr || op.result().dtype() != DType::float32) return {};
  return b.remake(*gather, {b.cast(table, DType::float32), gather->input(1)});
}

// softmax(x + c) -> softmax(x), unless c is large enough to have rounded x away.
Value drop_shift(const Op& op, Builder& b) {
  const Op* sum = op.kind() == OpKind::softmax ? op.input(0).producer(OpKind::add) : nullptr;
  const std::optional<double> shift = sum != nullptr ? scalar_of(sum->input(1)) : std::nullopt;
  return shift && std::abs(*shift) <= 1 ? b.remake(op, {sum->input(0)}) : Value();
}

}  // namespace

Rules algebra_rules() {
  return {constant_to_right, drop_identity, multiply_out_power, decide_select,
          cancel_negation,   merge_casts,   narrow_table,       drop_shift};
}

}  // namespace stoker
