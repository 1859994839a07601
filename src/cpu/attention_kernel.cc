#include "cpu/attention_kernel.h"

#include "base/vector_targets.h"
#define HWY_TARGET_INCLUDE "cpu/attention_kernel.cc"
#include <hwy/foreach_target.h>
// Highway compiles what follows once for each instruction set.
#include "cpu/vector_ops-inl.h"

HWY_BEFORE_NAMESPACE();
namespace stoker::cpu::HWY_NAMESPACE {

#define INLINED HWY_ATTR __attribute__((always_inline))

// Replaces each vector of the row by `change(x, load)`, where `load` reads another array at the same place. Returns
// `start` with the new elements folded in.
template <class Change, class Fold>
HWY_INLINE Vector sweep(const ScoreRow& row, Vector start, Change change, Fold fold) {
  constexpr int64_t lanes = HWY_LANES(float);
  Vector total = start;
  int64_t at = 0;
  const auto step = [&]<bool whole>(int64_t count) INLINED {
    const auto load = [&](const auto* array) INLINED { return load_floats<whole>(array + at, count); };
    const Vector x = change(load(row.scores), load);
    whole ? hn::StoreU(x, Floats(), row.scores + at) : hn::StoreN(x, Floats(), row.scores + at, count);
    total = fold(total, whole ? x : hn::IfThenElse(hn::FirstN(Floats(), count), x, start));
  };
  for (; at + lanes <= row.count; at += lanes) step.template operator()<true>(lanes);
  if (at < row.count) step.template operator()<false>(row.count - at);
  return total;
}

void weigh_row(ScoreRow row, const Attention& form) {
  const auto* mask = reinterpret_cast<const std::uint8_t*>(row.mask);
  const auto larger = [](Vector x, Vector y) INLINED { return hn::Max(x, y); };
  const auto sum = [](Vector x, Vector y) INLINED { return hn::Add(x, y); };
  const Vector scale = splat(static_cast<float>(form.scale));
  const Vector hidden = splat(static_cast<float>(form.masked_score));
  const auto score = [&](Vector x, auto load) INLINED {
    x = row.bias != nullptr ? hn::MulAdd(x, scale, load(row.bias)) : hn::Mul(x, scale);
    return mask != nullptr ? hn::IfThenElse(hn::Eq(load(mask), splat(0)), hidden, x) : x;
  };
  const Vector largest =
      hn::MaxOfLanes(Floats(), sweep(row, splat(-std::numeric_limits<float>::infinity()), score, larger));
  const auto raise = [&](Vector x, auto /*load*/) INLINED { return exponential(hn::Sub(x, largest)); };
  const Vector share = hn::Div(splat(1), hn::SumOfLanes(Floats(), sweep(row, splat(0), raise, sum)));
  const auto weigh = [&, zeroes = form.zeroes_masked](Vector x, auto load) INLINED {
    return zeroes ? hn::IfThenZeroElse(hn::Eq(load(mask), splat(0)), hn::Mul(x, share)) : hn::Mul(x, share);
  };
  sweep(row, splat(0), weigh, sum);
}

#undef INLINED

}  // namespace stoker::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace stoker::cpu {

HWY_EXPORT(weigh_row);

void weigh_scores(const ScoreRow& row, const Attention& form) { HWY_DYNAMIC_DISPATCH(weigh_row)(row, form); }

}  // namespace stoker::cpu
#endif
