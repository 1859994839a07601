// Levels for the inputs of calibrated layers. Each channel gets a scale of its own, which costs nothing: the layer
// before has one anyway, and the layer after takes it into its weights.

#include <cmath>
#include <ranges>
#include <utility>

#include "base/half.h"
#include "ir/axes.h"
#include "ir/match.h"
#include "quantize/balance.h"
#include "quantize/leveling.h"

namespace stoker::quantize {
namespace {

using Numbers = std::vector<double>;

// A value that is to be rounded, and what its readers ask of it.
struct Source {
  Value value;
  Numbers magnitudes;
  Numbers ranges;
  bool is_signed = false;
  bool is_observed = false;  // The magnitudes are its own, and not those of what a pool left of it.

  void ask(std::span<const double> seen, std::span<const double> wished) {
    magnitudes.resize(seen.size());
    ranges.resize(seen.size(), std::numeric_limits<double>::infinity());
    for (std::size_t i = 0; i < seen.size(); ++i) {
      magnitudes[i] = std::max(magnitudes[i], seen[i]);
      ranges[i] = std::max(std::min(ranges[i], wished[i]), magnitudes[i]);
    }
  }

  Numbers scales(DType dtype) const {
    constexpr double least_range = 1e-20;
    constexpr double float8_headroom = 4;
    const double largest = std::ranges::max(magnitudes);
    // No scale at all is fastest, and will do for numbers of an ordinary size.
    if (dtype == DType::float8 && largest >= 1 && largest * float8_headroom <= largest_float8) return {1};
    if (dtype == DType::float8)
      return {std::exp2(std::ceil(std::log2(std::max(largest, least_range) * float8_headroom / largest_float8)))};
    Numbers steps;
    for (const double range : ranges) steps.push_back(std::max(range, least_range) / (is_signed ? 127 : 255));
    return steps;
  }
};

// The values that make up a layer's input, in the order of its channels.
Values sources_of(Value x) {
  const Op* op = x.producer();
  const bool is_private =
      x.has_one_use() ||
      (!x.is_output() && std::ranges::all_of(x.consumers(), [](const Op* y) { return has_weights(*y); }));
  if (op == nullptr || !keeps_channels(*op) || !is_private) return {x};
  if (op->kind() != OpKind::concat) return sources_of(op->input(0));
  Values sources;
  for (const Value input : op->inputs()) sources = joined(std::move(sources), sources_of(input));
  return sources;
}

// Sums with what a head stores read its levels, so that it stores nothing else. A loop stores both at little cost.
std::vector<Op*> residual_readers(const Source& source) {
  if (!source.is_observed || !comes_from_epilogue(source.value)) return {};
  const std::span<Op* const> readers = source.value.consumers();
  return filtered(std::vector(readers.begin(), readers.end()),
                  [](const Op* op) { return op->kind() == OpKind::add && op->input(0) != op->input(1); });
}

// All that one layer reads must have one dtype.
void spread_signs(const std::vector<std::vector<Source*>>& layers) {
  for (bool changed = true; std::exchange(changed, false);) {
    for (const std::vector<Source*>& sources : layers) {
      if (std::ranges::none_of(sources, &Source::is_signed)) continue;
      for (Source* source : sources) changed = !std::exchange(source->is_signed, true) || changed;
    }
  }
}

}  // namespace

void Leveling::add_grids(const Ranges& ranges, DType dtype, const Multiplies& wanted) {
  std::map<int, Source> sources;
  std::vector<std::vector<Source*>> layers;
  for (Op* op : graph_.ops()) {
    const auto range = ranges.find(op->source());
    // A layer that reads a picture has few weights to average their errors over.
    if (range == ranges.end() || !wanted(*op, dtype) || !op->input(0).dim(-1).is_known_multiple_of(4)) continue;
    const Values parts = sources_of(op->input(0));
    if (std::ranges::any_of(parts, [&](Value x) { return reals_.contains(x.id()); })) continue;
    // Samples that were all zeros say nothing.
    const std::vector<float>& seen = range->second.magnitudes;
    if ((seen.size() != 1 && op->input(0).dim(-1) != std::ssize(seen)) || std::ranges::max(seen) == 0) continue;
    // Floats have one scale for all channels.
    const Numbers largest(op->input(0).dim(-1).value(), std::ranges::max(seen));
    const auto [magnitudes, wished] =
        dtype == DType::int8 ? balance(*constant_of(op->input(1)), range->second) : Balance{largest, largest};
    means_[op] = range->second.means;
    layers.emplace_back();
    for (std::size_t first = 0; const Value x : parts) {
      const std::size_t count = x.dim(-1).value();
      Source& source = sources.try_emplace(x.id(), x).first->second;
      source.ask(std::span(magnitudes).subspan(first, count), std::span(wished).subspan(first, count));
      source.is_signed = source.is_signed || range->second.is_signed;
      source.is_observed = source.is_observed || x == op->input(0);
      layers.back().push_back(&source);
      first += count;
    }
  }
  spread_signs(layers);

  for (Source& source : std::views::values(sources)) {
    const Value x = source.value;
    const std::vector<Op*> sums = dtype == DType::int8 ? residual_readers(source) : std::vector<Op*>();
    Builder b(graph_, x.producer() != nullptr ? *x.producer()->next() : *graph_.first());
    Leveled& leveled =
        reals_[x.id()] = {{}, dtype == DType::int8 && !source.is_signed ? DType::uint8 : dtype, source.scales(dtype)};
    Numbers inverses;
    for (const double scale : leveled.scales) inverses.push_back(1 / scale);
    leveled.levels = rounded(b.mul(x, per_channel(inverses, b)), leveled.dtype, b);
    for (Op* sum : sums) graph_.replace_input(*sum, x, reals_of(leveled, b));
  }
}

}  // namespace stoker::quantize
