// The levels of a model that is quantized already.

#include "ir/expand.h"
#include "ir/match.h"
#include "quantize/leveling.h"

namespace stoker::quantize {
namespace {

// What to add to a model's integers to get levels of `dtype`.
double offset_between(DType stored, DType dtype) { return stored == dtype ? 0 : dtype == DType::uint8 ? 128 : -128; }

// Levels whose zero is 0 cost nothing to pad, and the other dtype of 8 bits often has them.
std::optional<Leveled> form_of(const Grid& grid, DType stored) {
  if ((stored != DType::int8 && stored != DType::uint8) || grid.quantization.scales.size() != 1) return {};
  const auto zero = static_cast<double>(grid.quantization.zero_points[0]);
  const DType other = stored == DType::int8 ? DType::uint8 : DType::int8;
  const DType dtype = zero + offset_between(stored, other) == 0 ? other : stored;
  return Leveled{{}, dtype, {grid.quantization.scales[0]}, zero + offset_between(stored, dtype)};
}

Value shifted(Value x, double amount, Builder& b) { return amount == 0 ? x : b.add(x, b.like(x, amount)); }

}  // namespace

void Leveling::adopt_grids() {
  for (Op* op : graph_.ops()) {
    if (op->kind() == OpKind::quantize) adopt_quantize(*op);
    if (op->kind() == OpKind::dequantize) adopt_dequantize(*op);
  }
}

// A layer's sums seldom lie halfway between two levels, and may be rounded the fast way. Other values often do.
void Leveling::adopt_quantize(Op& op) {
  const auto& grid = op.get<Grid>();
  const DType stored = op.result().dtype();
  std::optional<Leveled> form = form_of(grid, stored);
  Value x = op.input(0);
  if (!form || x.dtype() != DType::float32) return;
  Builder b(graph_, op);
  const double offset = offset_between(stored, form->dtype);
  const bool is_whole = grid.highest - grid.lowest == 255;
  const std::optional<Leveled> known = find(x, b);
  if (known && is_whole && known->dtype == form->dtype && known->scales == form->scales && known->zero == form->zero) {
    form = known;
  } else if (comes_from_epilogue(x)) {
    x = shifted(b.mul(x, b.like(x, 1 / form->scales[0])), form->zero, b);
    const auto limit = [&](int64_t level) { return b.like(x, static_cast<double>(level) + offset); };
    form->levels = rounded(is_whole ? x : b.min(b.max(x, limit(grid.lowest)), limit(grid.highest)), form->dtype, b);
  } else {
    const Value exact = expand(op, op.inputs(), b).producer(OpKind::cast)->input(0);
    form->levels = rounded(shifted(exact, offset, b), form->dtype, b);
  }
  const Value integers = b.cast(shifted(form->levels, -offset, b), stored);
  integers_[integers.id()] = *form;
  graph_.replace_uses(op.result(), integers);
}

Value Leveling::levels_of_integers(Value integers, DType dtype, Builder& b) const {
  const auto known = integers_.find(integers.id());
  if (known != integers_.end() && known->second.dtype == dtype) return known->second.levels;
  const Op* view = integers.producer();
  if (view != nullptr && keeps_order(*view))
    return b.reshape(levels_of_integers(view->input(0), dtype, b), integers.shape());
  return rounded(shifted(b.cast(integers, DType::float32), offset_between(integers.dtype(), dtype), b), dtype, b);
}

void Leveling::adopt_dequantize(Op& op) {
  std::optional<Leveled> form = form_of(op.get<Grid>(), op.input(0).dtype());
  if (!form) return;
  Builder b(graph_, op);
  form->levels = levels_of_integers(op.input(0), form->dtype, b);
  const Value reals = reals_of(*form, b);
  reals_[reals.id()] = *form;
  graph_.replace_uses(op.result(), reals);
}

}  // namespace stoker::quantize
