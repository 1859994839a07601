#include "stoker/graph/op.h"

#include <algorithm>
#include <array>

#include "base/convert.h"

namespace stoker {
namespace {

// clang-format off
constexpr auto op_names = std::to_array<std::string_view>({
    "constant", "sizes", "iota", "cast", "neg", "abs", "sign", "floor", "ceil", "round", "round_int8", "round_uint8",
    "round_float8", "exp", "expm1", "log", "log1p", "sqrt", "rsqrt", "sin", "cos", "tan", "asin", "acos", "atan",
    "sinh", "cosh", "tanh", "asinh", "acosh", "atanh", "erf", "erfc", "logistic", "logical_not", "swish", "gelu",
    "gelu_tanh", "add", "sub", "mul", "div",
    "rem", "floor_div", "floor_mod", "pow", "max", "min", "atan2", "logical_and", "logical_or", "equal", "not_equal",
    "less", "less_equal", "select", "broadcast", "reshape", "transpose", "slice", "pad", "concat", "gather", "reduce",
    "dot", "conv", "pool", "recurrence", "host", "while_loop", "branch",
    "dense", "conv_transpose", "softmax", "layer_norm", "quantize", "dequantize", "update", "attention"});
// clang-format on
static_assert(op_names.size() == static_cast<std::size_t>(OpKind::attention) + 1);

constexpr auto reducer_names = std::to_array<std::string_view>({"sum", "mean", "product", "max", "min", "all", "any"});

template <class Range>
std::string list(const Range& items) {
  return text("[{}]", join(items, ","));
}

std::string show(std::monostate /*none*/) { return {}; }
std::string show(const Shape& sizes) { return list(sizes); }
std::string show(const Axis& axis) { return text("axis={}", axis.index); }
std::string show(const Axes& axes) { return text("axes={}", list(axes)); }
std::string show(const Slice& slice) { return text("starts={} steps={}", list(slice.starts), list(slice.steps)); }
std::string show(const Padding& padding) { return text("low={} high={}", list(padding.low), list(padding.high)); }
std::string show(const Gather& gather) { return text("axis={} batch_rank={}", gather.axis, gather.batch_rank); }
std::string show(const Reduce& reduce) { return text("{} axes={}", name_of(reduce.reducer), list(reduce.axes)); }
std::string show(const Dot& dot) { return text("{},{}->{}", dot.lhs, dot.rhs, dot.result); }
std::string show(const Normalization& norm) { return text("rank={} epsilon={}", norm.rank, norm.epsilon); }

std::string show(const Window& window) {
  return text("strides={} dilations={} {}", list(window.strides), list(window.dilations), show(window.padding));
}

std::string show(const Pool& pool) {
  return text("{} sizes={} {}", name_of(pool.reducer), list(pool.sizes), show(pool.window));
}

std::string show(const Attention& attention) {
  return text(
      "{},{},{}->{} scores={} scale={}{}{}", attention.query, attention.key, attention.value, attention.result,
      attention.scores, attention.scale, attention.biased ? " biased" : "",
      attention.masked ? text(" masked={}{}", attention.masked_score, attention.zeroes_masked ? ",0" : "") : "");
}

std::string show(const Tensor& tensor) {
  constexpr int64_t most_shown = 8;
  if (tensor.size() > most_shown || is_host_only(tensor.dtype())) return "[...]";
  if (tensor.dtype() == DType::float64) return list(to_doubles(tensor));
  if (!is_float(tensor.dtype())) return list(to_integers(tensor));
  const Tensor floats = tensor.cast(DType::float32);
  return list(floats.values<float>());
}

std::string show(const HostCall& call) {
  return call.name +
         join(call.attributes, "", [](const auto& named) { return text(" {}={}", named.first, show(named.second)); });
}

std::string show(const WhileLoop& loop) { return text("lists={}", loop.list_count); }
std::string show(const Recurrence& recurrence) { return text("sequences={}", recurrence.sequence_count); }
std::string show(const Grid& grid) {
  const auto& [scales, zero_points, axis] = grid.quantization;
  return text("scales={} zero_points={} axis={} range={}..{}", list(scales), list(zero_points), axis, grid.lowest,
              grid.highest);
}

std::string show(const Branches& /*branches*/) { return {}; }

}  // namespace

std::string_view name_of(OpKind kind) { return op_names.at(static_cast<std::size_t>(kind)); }

std::optional<OpKind> find_op_kind(std::string_view name) {
  const auto* const found = std::ranges::find(op_names, name);
  return found == op_names.end() ? std::nullopt : std::optional(static_cast<OpKind>(found - op_names.begin()));
}

std::string_view name_of(Reducer reducer) { return reducer_names.at(static_cast<std::size_t>(reducer)); }

std::string to_string(const Attributes& attributes) {
  return std::visit([](const auto& held) { return show(held); }, attributes);
}

std::string Type::to_string() const { return text("{}{}", dtype, list(shape)); }

}  // namespace stoker
