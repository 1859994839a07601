#include "import/tf/ops/quantization.h"

#include <array>
#include <cmath>
#include <limits>

#include "base/convert.h"
#include "import/tf/rules.h"

namespace stoker::tf {
namespace {

Value round_half_up(Value x, Builder& b) { return b.unary(OpKind::floor, b.add(x, b.like(x, 0.5))); }

Value clamp(Value x, Value low, Value high, Builder& b) { return b.max(b.min(x, high), low); }

int bits_of(const Node& node, int64_t most) {
  const int64_t bits = node.inputs().size() > 3 ? node.integer(3) : node.int_attr("num_bits", 8);
  if (bits < 1 || bits > most) fail(ErrorKind::model, "it cannot quantize to {} bits", bits);
  return static_cast<int>(bits);
}

// The range is nudged so that zero is one of its levels.
Value fake_quantize(const Node& node, Builder& b) {
  const Value x = node.input(0);
  const bool as_inputs = node.inputs().size() > 1;
  const Value low = as_inputs ? node.input(1) : b.like(x, node.attr("min", -6.0F));
  const Value high = as_inputs ? node.input(2) : b.like(x, node.attr("max", 6.0F));
  const Value first = b.like(x, node.attr("narrow_range", false) ? 1 : 0);
  const Value last = b.like(x, std::ldexp(1.0, bits_of(node, 16)) - 1);
  const Value scale = b.div(b.sub(high, low), b.sub(last, first));
  const Value inverse_scale = b.div(b.sub(last, first), b.sub(high, low));
  const Value zero_point = round_half_up(clamp(b.sub(first, b.div(low, scale)), first, last, b), b);
  const Value nudged_low = b.mul(b.sub(first, zero_point), scale);
  const Value shifted = b.sub(clamp(x, nudged_low, b.mul(b.sub(last, zero_point), scale), b), nudged_low);
  const Value zero_level = round_half_up(b.mul(b.neg(nudged_low), inverse_scale), b);
  const Value result = b.mul(round_half_up(b.sub(b.mul(shifted, inverse_scale), zero_level), b), scale);
  const Value zero = b.like(x, 0);
  return b.select(b.binary(OpKind::logical_and, b.equal(low, zero), b.equal(high, zero)), zero, result);
}

// What takes one end of a range to the level of the same sign.
Value scale_for(Value level, Value end, Builder& b) {
  return b.select(b.greater(b.mul(level, end), b.like(end, 0)), b.div(level, end),
                  b.like(end, std::numeric_limits<float>::max()));
}

// The scale is symmetric, and set by whichever end of the range needs the smaller one.
Value quantize_and_dequantize(const Node& node, Builder& b) {
  const Value x = node.input(0);
  const int64_t axis = node.int_attr("axis", -1);
  const Axes kept = axis == -1 ? Axes{} : Axes{checked_axis(axis, x.rank())};
  const bool is_given = node.attr("range_given", node.op().ends_with("V3"));
  const auto bound = [&](std::size_t input, Reducer reducer) {
    return b.broadcast(is_given ? b.reshape(node.input(input), pick(x.shape(), kept))
                                : b.reduce(reducer, x, other_axes(kept, x.rank())),
                       x.shape(), kept);
  };
  const bool is_signed = node.attr("signed_input", true);
  const double levels = std::ldexp(1.0, bits_of(node, 62) - int{is_signed});
  const Value first = b.like(x, is_signed ? int{node.attr("narrow_range", false)} - levels : 0);
  const Value last = b.like(x, levels - 1);
  const Value low = bound(1, Reducer::min);
  const Value high = bound(2, Reducer::max);
  const Value low_decides = b.less(scale_for(first, low, b), scale_for(last, high, b));
  const Value scale = b.min(scale_for(first, low, b), scale_for(last, high, b));
  const Value step = b.select(low_decides, b.div(low, first), b.div(high, last));
  const Value scaled = b.mul(is_given ? clamp(x, b.mul(first, step), b.mul(last, step), b) : x, scale);
  const bool rounds_up = node.attr<std::string>("round_mode", "HALF_TO_EVEN") == "HALF_UP";
  return b.mul(rounds_up ? round_half_up(scaled, b) : b.unary(OpKind::round, scaled), step);
}

Value round_away(Value x, Builder& b) {
  return b.mul(round_half_up(b.unary(OpKind::abs, x), b), b.unary(OpKind::sign, x));
}

// How QuantizeV2 and Dequantize map a range to the integers of a dtype.
struct Levels {
  std::string mode;
  Value first;
  Value last;
  Value gaps;
};

Levels levels_of(const Node& node, DType dtype, Builder& b) {
  auto mode = node.attr<std::string>("mode", "MIN_COMBINED");
  const double count = std::ldexp(1.0, static_cast<int>(8 * size_of(dtype)));
  const double lowest = is_unsigned(dtype) ? 0 : -count / 2;
  const int unused = int{mode == "SCALED" && node.attr("narrow_range", false)};
  const auto number = [&](double value) { return b.scalar(DType::float32, value); };
  return {std::move(mode), number(lowest + unused), number(lowest + count - 1), number(count - 1)};
}

// One end of the range, or one for each position along `axis`, as it applies to each element of the first input.
Value spread(const Node& node, Value end, Builder& b) {
  const Shape& shape = node.input(0).shape();
  const int64_t axis = node.int_attr("axis", -1);
  const Axes kept = axis == -1 ? Axes{} : Axes{checked_axis(axis, node.input(0).rank())};
  return b.broadcast(b.reshape(end, pick(shape, kept)), shape, kept);
}

// (x, low, high). The range is widened to hold zero and not to be empty, and is given back as it was used.
Values quantize(const Node& node, Builder& b) {
  const Value x = node.input(0);
  const DType dtype = node.attr<TypeCode>("T").dtype();
  const auto [mode, first, last, gaps] = levels_of(node, dtype, b);
  const Value reach =
      b.max(b.max(b.unary(OpKind::abs, node.input(1)), b.unary(OpKind::abs, node.input(2))), b.like(x, 1));
  Value low = b.min(node.input(1), b.like(x, 0));
  const Value least_high = b.add(low, b.mul(reach, b.like(x, node.attr("ensure_minimum_range", 0.01F))));
  Value high = b.max(b.max(node.input(2), least_high), b.like(x, 0));
  const Value scale =
      mode == "SCALED" ? b.min(scale_for(first, low, b), scale_for(last, high, b)) : b.div(gaps, b.sub(high, low));
  const auto scaled = [&](Value y) { return b.mul(y, spread(node, scale, b)); };
  Value levels;
  if (mode == "SCALED") {
    low = b.div(first, scale);
    high = b.div(last, scale);
    const bool to_even = node.attr<std::string>("round_mode", "") == "HALF_TO_EVEN";
    levels = to_even ? b.unary(OpKind::round, scaled(x)) : round_away(scaled(x), b);
  } else if (mode == "MIN_FIRST") {
    levels = b.sub(round_away(scaled(x), b), b.sub(round_away(scaled(spread(node, low, b)), b), first));
  } else {
    levels = round_away(b.add(scaled(b.sub(x, spread(node, low, b))), first), b);
  }
  return {b.cast(clamp(levels, first, last, b), dtype), low, high};
}

// (levels, low, high)
Value dequantize(const Node& node, Builder& b) {
  const Value x = b.cast(node.input(0), DType::float32);
  const auto [mode, first, last, gaps] = levels_of(node, node.input(0).dtype(), b);
  Value low = spread(node, node.input(1), b);
  const Value high = spread(node, node.input(2), b);
  const DType dtype = node.dtype_attr("dtype", DType::float32);
  if (mode == "SCALED") {
    const Value upward = b.div(high, last);
    return b.cast(b.mul(x, is_unsigned(node.input(0).dtype()) ? upward : b.max(b.div(low, first), upward)), dtype);
  }
  const Value step = b.div(b.sub(high, low), gaps);
  if (mode == "MIN_FIRST") low = b.select(b.equal(low, high), low, b.mul(round_away(b.div(low, step), b), step));
  return b.cast(b.add(b.mul(b.sub(x, first), step), low), dtype);
}

// Levels from `first` to `last`, each stored with `shift` added.
Grid int8_grid(float scale, int64_t zero, int first, int last, int shift) {
  Grid grid{.lowest = first + shift, .highest = last + shift};
  grid.quantization.scales.push_back(scale);
  grid.quantization.zero_points.push_back(zero + shift);
  return grid;
}

// Those of fake_quantize.
Grid nudged_grid(float low, float high, int bits, bool is_narrow) {
  const int first = int{is_narrow};
  const int last = (1 << bits) - 1;
  const float scale = (high - low) / static_cast<float>(last - first);
  const double zero = std::clamp<double>(static_cast<float>(first) - low / scale, first, last);
  return int8_grid(scale, std::lround(zero), first, last, INT8_MIN);
}

// Those of quantize_and_dequantize.
Grid symmetric_grid(float low, float high, int bits, bool is_narrow, bool is_signed) {
  const int count = 1 << (bits - int{is_signed});
  const int first = is_signed ? int{is_narrow} - count : 0;
  const float scale = std::max(first < 0 ? low / static_cast<float>(first) : 0, high / static_cast<float>(count - 1));
  return int8_grid(scale, 0, first, count - 1, is_signed ? 0 : INT8_MIN);
}

constexpr auto rules = std::to_array<Rule>({
    {"Dequantize", dequantize},
    {"FakeQuantWithMinMaxArgs", fake_quantize},
    {"FakeQuantWithMinMaxVars", fake_quantize},
    {"FakeQuantWithMinMaxVarsPerChannel", fake_quantize},
    {"QuantizeAndDequantizeV2", quantize_and_dequantize},
    {"QuantizeAndDequantizeV3", quantize_and_dequantize},
    {"QuantizeAndDequantizeV4", quantize_and_dequantize},
    {"QuantizeV2", quantize, "output output_min output_max "},
});

}  // namespace

std::span<const Rule> quantization_rules() { return rules; }

std::optional<Values> as_quantized_pair(const Node& node, Builder& b) {
  const bool is_nudged = node.op() == "FakeQuantWithMinMaxArgs" || node.op() == "FakeQuantWithMinMaxVars";
  const bool is_symmetric = node.op().starts_with("QuantizeAndDequantizeV") && node.int_attr("axis", -1) == -1 &&
                            node.attr("range_given", node.op().ends_with("V3"));
  if ((!is_nudged && !is_symmetric) || node.input(0).dtype() != DType::float32) return {};
  std::array range{node.attr("min", -6.0F), node.attr("max", 6.0F)};
  for (std::size_t end = 0; end < 2 && node.inputs().size() > 1; ++end) {
    const std::optional<Tensor> given = node.known_tensor(1 + end);
    if (!given || given->size() != 1) return {};
    range[end] = static_cast<float>(to_doubles(*given)[0]);
  }
  const int bits = bits_of(node, 62);
  if (bits < 2 || bits > 8 || !(range[0] < range[1])) return {};
  const bool is_narrow = node.attr("narrow_range", false);
  const Grid grid = is_nudged ? nudged_grid(range[0], range[1], bits, is_narrow)
                              : symmetric_grid(range[0], range[1], bits, is_narrow, node.attr("signed_input", true));
  if (!std::isnormal(grid.quantization.scales[0])) return {};
  return Values{b.dequantize(b.quantize(node.input(0), DType::int8, grid), grid)};
}

}  // namespace stoker::tf
