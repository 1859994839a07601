#include "fuse/storage.h"

#include <ranges>
#include "base/convert.h"
#include "fuse/loop_builder.h"
#include "ir/axes.h"
#include "ir/match.h"

namespace stoker {
namespace {

// The operands that are multiplied, as opposed to a bias or a mask.
Values factors_of(const Op& head) {
  return head.kind() == OpKind::attention ? part(head.inputs(), 0, 3) : head_operands(head);
}

bool is_constant_of(DType dtype, Value x) {
  const Tensor* constant = constant_of(before_broadcast(x));
  return constant != nullptr &&
         std::ranges::equal(constant->values<float>(), constant->cast(dtype).cast(DType::float32).values<float>());
}

// Weights are signed whatever they are multiplied with.
DType weights_for(DType input) { return input == DType::uint8 ? DType::int8 : input; }

}  // namespace

Storage::Storage(const Graph& graph, const Traits& traits, const Partition& partition)
    : traits_(&traits), facts_(graph.value_limit()) {
  const std::vector<Op*> ops = graph.ops();
  for (const Op* op : ops) {
    Facts& result = facts_[op->result().id()];
    if (is_heavy(op->kind()) || op->kind() == OpKind::pool) result.factors = factors_for(*op);
    if (op->result().dtype() != DType::float32) continue;
    result.levels = levels_of(*op);
    if (traits.factors != DType::float32) result.range = result.levels ? Range::activation : range_of(*op);
    if (!is_head(*op, traits) || size_of(result.factors) != 2) continue;
    for (Value factor : factors_of(*op)) {
      while (!partition.is_stored(factor) && is_view(factor.producer()->kind())) factor = factor.producer()->input(0);
      facts_[factor.id()].is_narrow_factor = true;
    }
  }
  for (const Op* op : std::views::reverse(ops)) {
    const bool passes_on = facts_[op->result().id()].is_read_exactly && !partition.is_stored(op->result());
    if (!op->origin().exact && (!passes_on || is_heavy(op->kind()))) continue;
    for (const Value input : op->inputs()) facts_[input.id()].is_read_exactly = true;
  }
}

std::optional<DType> Storage::levels_of(const Op& op) const {
  const auto own = [&](Value x) { return facts_[x.id()].levels; };
  const bool takes_maximum = op.kind() == OpKind::pool && op.get<Pool>().reducer == Reducer::max;
  if (is_view(op.kind()) || takes_maximum) return own(op.input(0));
  if (op.kind() != OpKind::concat && op.kind() != OpKind::pad) return rounds_to(op.kind());
  const std::optional<DType> levels = own(std::ranges::max(op.inputs(), {}, own));
  const auto agrees = [&](Value x) { return own(x) == levels || is_constant_of(*levels, x); };
  return levels && std::ranges::all_of(op.inputs(), agrees) ? levels : std::nullopt;
}

DType Storage::factors_for(const Op& head) const {
  const DType dtype = head.input(0).dtype();
  if (head.kind() == OpKind::pool) return levels_of(head).value_or(DType::float32);
  if (is_short_float(dtype) && traits_->multiplies(head, dtype)) return dtype;
  if (dtype != DType::float32 || head.origin().exact) return DType::float32;
  const std::optional<DType> levels = facts_[head.input(0).id()].levels;
  if (levels && traits_->multiplies(head, *levels) && is_constant_of(weights_for(*levels), head.input(1)))
    return *levels;
  const auto is_huge = [&](Value x) { return facts_[x.id()].range == Range::huge; };
  const bool fits = traits_->factors != DType::float16 || std::ranges::none_of(factors_of(head), is_huge);
  return fits && traits_->factors != DType::float32 && traits_->multiplies(head, traits_->factors) ? traits_->factors
                                                                                                   : DType::float32;
}

Storage::Range Storage::range_of(const Op& op) const {
  // Leaves room for a few such values to be added up.
  constexpr double largest_safe = largest_half / 4;
  if (op.kind() == OpKind::constant)
    return largest_magnitude(op.get<Tensor>()) > largest_safe ? Range::huge : Range::unknown;
  if (is_heavy(op.kind()) && of_operand(op) != DType::float32) return Range::activation;
  Range widest = Range::unknown;
  for (const Value input : op.inputs()) widest = std::max(widest, facts_[input.id()].range);
  const Range unless_huge = widest == Range::huge ? Range::huge : Range::unknown;
  if (is_heavy(op.kind())) return unless_huge;
  const auto first = [&] { return facts_[op.input(0).id()].range; };
  switch (op.kind()) {
    case OpKind::logistic:
    case OpKind::tanh: return std::min(widest, Range::activation);
    case OpKind::exp:
    case OpKind::log:
    case OpKind::rsqrt: return Range::unknown;
    case OpKind::expm1:
    case OpKind::sinh:
    case OpKind::cosh:
    case OpKind::pow: return unless_huge;
    case OpKind::mul: return op.input(0) == op.input(1) ? unless_huge : widest;
    // A limit, or a number that scales down, passes none of its size on.
    case OpKind::div: return scalar_of(op.input(1)) >= 1 ? first() : unless_huge;
    case OpKind::max: return scalar_of(op.input(1)).value_or(1) <= 0 ? first() : widest;
    case OpKind::min: return scalar_of(op.input(1)) >= 0 ? first() : widest;
    case OpKind::reduce: return unless_huge;
    default: return widest;
  }
}

DType Storage::of(Value value) const {
  const Facts& facts = facts_[value.id()];
  if (facts.levels) return *facts.levels;
  // A state adds up over many steps, and so would its rounding. Sums of levels are far larger than what they stand for.
  if (value.producer(OpKind::recurrence) != nullptr || size_of(facts.factors) == 1 || facts.is_read_exactly)
    return value.dtype();
  const bool narrow = (facts.range == Range::activation && traits_->narrows_activations) ||
                      (facts.range != Range::huge && facts.is_narrow_factor);
  return narrow && value.dtype() == DType::float32 ? traits_->factors : value.dtype();
}

DType Storage::of_operand(const Op& head, bool is_other) const {
  const DType dtype = facts_[head.result().id()].factors;
  return is_other ? weights_for(dtype) : dtype;
}

DType Storage::of_spill(const Op& head) const {
  const DType dtype = of_operand(head);
  if (head.kind() == OpKind::pool) return dtype;
  if (size_of(dtype) == 1) return traits_->narrows_activations ? traits_->factors : DType::float32;
  return traits_->narrows_activations || head.input(0).dtype() == dtype ? dtype : DType::float32;
}

void simplify_level_moves(Loop& loop, const std::vector<Buffer>& buffers) {
  using Code = Instruction::Code;
  const DType dtype = buffers[loop.code.back().buffer].dtype;
  const auto is_real = [](const Instruction& x) { return x.dtype == DType::float32; };
  const auto only_picks = [&](const Instruction& x) {
    if (!is_real(x)) return std::ranges::none_of(x.operands, [&](Register r) { return is_real(loop.code[r]); });
    if (x.buffer >= 0) return buffers[x.buffer].dtype == dtype;
    return x.code == Code::constant || x.op == OpKind::select || (x.code == Code::reduce && x.op == OpKind::max);
  };
  if ((dtype != DType::int8 && dtype != DType::uint8) || !std::ranges::all_of(loop.code, only_picks)) return;
  // A GPU compares floats faster than bytes.
  const DType computed = std::ranges::count(loop.code, Code::reduce, &Instruction::code) > 0 ? DType::float32 : dtype;
  const double lowest = dtype == DType::int8 ? -128 : 0;
  for (Instruction& x : loop.code) {
    if (!is_real(x)) continue;
    x.dtype = computed;
    if (x.code == Code::constant) x.value = make_scalar(computed, std::max(to_doubles(x.value)[0], lowest));
  }
  // A load gives zero by itself where its guard is false.
  for (Instruction& x : loop.code) {
    for (Register& r : x.operands) {
      if (loop.code[r].op != OpKind::select) continue;
      const std::vector<Register>& choice = loop.code[r].operands;
      const Instruction& otherwise = loop.code[choice[2]];
      if (loop.code[choice[1]].guard == choice[0] && otherwise.code == Code::constant &&
          to_doubles(otherwise.value)[0] == 0)
        r = choice[1];
    }
  }
  loop = tidy(std::move(loop));
}

}  // namespace stoker
