// Following levels through the graph, and converting the layers that they reach.

#include "quantize/leveling.h"

#include <cmath>

#include "base/convert.h"
#include "base/mapped_file.h"
#include "base/parallel.h"
#include "ir/axes.h"
#include "ir/match.h"
#include "quantize/weights.h"

namespace stoker::quantize {
namespace {

// A layer's result is scale * (input levels x weight levels) + shift.
struct Conversion {
  Op* layer;
  Leveled input;
  std::span<const float> means;
  Tensor weights;  // empty if the layer is to stay as it is
  std::vector<double> scales;
  std::vector<double> shifts;
};

// Each input channel's scale goes into its weights.
Tensor scaled_weights(const Tensor& weights, const std::vector<double>& scales) {
  Tensor scaled(DType::float32, weights.shape());
  const int64_t columns = weights.shape().back();
  for (int64_t row = 0; row * columns < weights.size(); ++row) {
    const auto scale = static_cast<float>(scales[row % scales.size()]);
    std::ranges::transform(weights.values<float>().subspan(row * columns, columns),
                           &scaled.values<float>()[row * columns], [scale](float x) { return x * scale; });
  }
  return scaled;
}

// Floats keep their relative precision at any scale, so one serves all channels. That is what cuBLASLt takes.
void round_to_float8(const Tensor& weights, Conversion& conversion) {
  const double largest = largest_magnitude(weights);
  conversion.scales = {largest > 0 ? largest / largest_float8 : 1};
  conversion.weights = scaled_weights(weights, {1 / conversion.scales[0]}).cast(DType::float8).cast(DType::float32);
}

void round_to_int8(const Tensor& weights, bool may_round, Conversion& conversion) {
  constexpr double on_grid = 0.01;
  const auto [integers, quantization] = quantize_weights(weights, {weights.rank() - 1, weights.rank() - 2});
  const std::size_t columns = quantization.scales.size();
  for (int64_t i = 0; i < integers.size() && !may_round; ++i) {
    const double scale = quantization.scales[i % columns];
    const double real = scale * integers.values<std::int8_t>()[i];
    if (std::abs(real - weights.values<float>()[i]) > on_grid * scale) return;
  }
  conversion.weights = integers.cast(DType::float32);
  conversion.scales = quantization.scales;
}

// Takes off what the level of zero adds, and what the weights' errors add on average.
void find_shifts(const Tensor& exact, Conversion& conversion) {
  const auto& [layer, input, means, weights, scales, shifts] = conversion;
  if (weights.size() == 0 || (input.zero == 0 && means.empty())) return;
  const int64_t columns = exact.shape().back();
  conversion.shifts.resize(columns);
  for (int64_t row = 0; row * columns < exact.size(); ++row) {
    const double mean = means.empty() ? 0 : means[row % means.size()] / input.scales[row % input.scales.size()];
    const std::span<const float> wanted = exact.values<float>().subspan(row * columns, columns);
    const std::span<const float> levels = weights.values<float>().subspan(row * columns, columns);
    for (int64_t j = 0; j < columns; ++j) {
      const double real = scales[scales.size() == 1 ? 0 : j] * levels[j];
      conversion.shifts[j] -= input.zero * real + mean * (real - wanted[j]);
    }
  }
}

void round_weights(Conversion& conversion, bool may_round) {
  const Tensor& original = *constant_of(conversion.layer->input(1));
  // Scales near 1 keep tiny weights from vanishing, and the rest goes after the layer.
  std::vector<double> relative = conversion.input.scales;
  const double largest = std::ranges::max(relative);
  for (double& scale : relative) scale /= largest;
  const Tensor weights = scaled_weights(original, relative);
  release_pages(original);
  if (!std::ranges::all_of(weights.values<float>(), [](float x) { return std::isfinite(x); })) return;
  conversion.input.dtype == DType::float8 ? round_to_float8(weights, conversion)
                                          : round_to_int8(weights, may_round, conversion);
  find_shifts(weights, conversion);
  for (double& scale : conversion.scales) scale *= largest;
  for (double& shift : conversion.shifts) shift *= largest;
}

// Heads pad with a level of 0, so any other level that stands for zero has to be written out.
Value product_of(const Op& layer, Value levels, double zero, Value weights, Builder& b) {
  if (layer.kind() == OpKind::dense) return b.dense(levels, weights);
  Window window = layer.get<Window>();
  if (zero != 0) {
    const auto all_axes = [](const Shape& spatial) { return joined(joined(Shape{0}, spatial), {0}); };
    levels = b.pad(levels, {all_axes(window.padding.low), all_axes(window.padding.high)}, b.like(levels, zero));
    window.padding.low = window.padding.high = Shape(window.strides.size(), 0);
  }
  return b.conv(levels, weights, window);
}

}  // namespace

bool keeps_channels(const Op& op) {
  const int last = op.result().rank() - 1;
  switch (op.kind()) {
    case OpKind::pool: return op.get<Pool>().reducer == Reducer::max;
    case OpKind::concat: return op.get<Axis>().index == last;
    case OpKind::transpose: return op.get<Axes>().back() == last;
    case OpKind::pad: return scalar_of(op.input(1)) == 0 && op.input(0).dim(-1) == op.result().dim(-1);
    default:
      return keeps_order(op) && op.input(0).rank() > 0 && last >= 0 && op.input(0).dim(-1) == op.result().dim(-1);
  }
}

Value rounded(Value x, DType dtype, Builder& b) {
  return b.unary(dtype == DType::int8    ? OpKind::round_int8
                 : dtype == DType::uint8 ? OpKind::round_uint8
                                         : OpKind::round_float8,
                 x);
}

Value per_channel(const std::vector<double>& numbers, Builder& b) {
  if (std::ranges::count(numbers, numbers[0]) == std::ssize(numbers)) return b.scalar(DType::float32, numbers[0]);
  return b.constant(make_tensor(DType::float32, {std::ssize(numbers)}, numbers));
}

Value reals_of(const Leveled& x, Builder& b) {
  return b.mul(x.zero == 0 ? x.levels : b.sub(x.levels, b.like(x.levels, x.zero)), per_channel(x.scales, b));
}

std::optional<Leveled> Leveling::find(Value x, Builder& b) const {
  if (const auto known = reals_.find(x.id()); known != reals_.end()) return known->second;
  const Op* op = x.producer();
  if (op == nullptr || is_opaque(op->kind()) || !keeps_channels(*op)) return {};
  std::optional<Leveled> whole = find(op->input(0), b);
  if (!whole || !x.dim(-1).is_static()) return {};
  Values inputs{whole->levels};
  if (op->kind() == OpKind::pad) inputs.push_back(b.like(x, whole->zero));
  for (std::size_t i = 1; op->kind() == OpKind::concat && i < op->inputs().size(); ++i) {
    std::optional<Leveled> piece = find(op->input(i), b);
    if (!piece || piece->dtype != whole->dtype || piece->zero != whole->zero) return {};
    if (i == 1) whole->scales.resize(op->input(0).dim(-1).value(), whole->scales[0]);
    piece->scales.resize(op->input(i).dim(-1).value(), piece->scales[0]);
    whole->scales = joined(std::move(whole->scales), piece->scales);
    inputs.push_back(piece->levels);
  }
  whole->levels = b.remake(*op, inputs);
  return whole;
}

void Leveling::convert_layers(const Multiplies& wanted, bool may_round) {
  std::vector<Conversion> conversions;
  for (Op* op : filtered(graph_.ops(), [](const Op* x) { return has_weights(*x); })) {
    Builder b(graph_, *op);
    const std::optional<Leveled> input = find(op->input(0), b);
    if (input && wanted(*op, input->dtype)) conversions.push_back({op, *input, means_[op]});
  }
  run_jobs(conversions.size(), [&](std::size_t i) { round_weights(conversions[i], may_round); });
  for (const auto& [layer, input, means, weights, scales, shifts] : conversions) {
    if (weights.size() == 0) continue;
    Builder b(graph_, *layer);
    Value result = b.mul(product_of(*layer, input.levels, input.zero, b.constant(weights), b), per_channel(scales, b));
    Value bias = layer->optional_input(2);
    if (!shifts.empty()) bias = bias ? b.add(bias, per_channel(shifts, b)) : per_channel(shifts, b);
    if (bias) result = b.add(result, bias);
    graph_.replace_uses(layer->result(), result);
  }
}

}  // namespace stoker::quantize
