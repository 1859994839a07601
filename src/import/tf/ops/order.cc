#include <array>

#include <limits>
#include "import/tf/rules.h"
#include "ir/match.h"

namespace stoker::tf {
namespace {

// Both run along the middle axis of [outer, length, inner]. A short axis becomes a masked reduction, whose quadratic
// work costs less than a visit to the host.
template <Reducer reducer>
Value running(const Node& node, Value x, Value identity, Builder& b) {
  constexpr int64_t longest_masked = 32;
  const Dim length = x.dim(1);
  if (!length.is_static() || length.value() > longest_masked)
    return node.host(reducer == Reducer::sum ? "running_sum" : "running_product", {x}, {x.type()})[0];
  const Shape pairs{x.dim(0), length, length, x.dim(2)};
  const Value is_later = b.less(b.iota(DType::int32, pairs, 1), b.iota(DType::int32, pairs, 2));
  return b.reduce(reducer, b.select(is_later, identity, b.broadcast(x, pairs, {0, 2, 3})), {2});
}

Value running_log_sum(const Node& node, Value x, Value /*identity*/, Builder& /*b*/) {
  return node.host("running_log_sum", {x}, {x.type()})[0];
}

Value scan(const Node& node, Value (*run)(const Node&, Value, Value, Builder&), double start, Builder& b) {
  const Shape shape = node.input(0).shape();
  const int axis = node.axis(1, node.input(0).rank());
  const Dim& length = shape[axis];
  const Axes reversed = node.attr("reverse", false) ? Axes{1} : Axes{};
  Value x = b.reshape(node.input(0), {product(part(shape, 0, axis)), length, product(part(shape, axis + 1))});
  const Value identity = b.like(x, start);
  x = b.reverse(x, reversed);
  if (node.attr("exclusive", false)) x = b.slice_axis(b.pad(x, {{0, 1, 0}, {0, 0, 0}}, identity), 1, 0, length);
  return b.reshape(b.reverse(run(node, x, identity, b), reversed), shape);
}

// Summing ones only counts, which is how Keras makes a causal mask.
Value cumulative_sum(const Node& node, Builder& b) {
  const Value x = node.input(0);
  if (scalar_of(x) != 1) return scan(node, running<Reducer::sum>, 0, b);
  const int axis = node.axis(1, x.rank());
  const Value before =
      b.reverse(b.iota(DType::int32, {x.dim(axis)}, 0), node.attr("reverse", false) ? Axes{0} : Axes{});
  return b.broadcast(b.cast(b.add(before, b.like(before, node.attr("exclusive", false) ? 0 : 1)), x.dtype()), x.shape(),
                     {axis});
}

Value cumulative_product(const Node& node, Builder& b) { return scan(node, running<Reducer::product>, 1, b); }

Value cumulative_log_sum(const Node& node, Builder& b) {
  return scan(node, running_log_sum, -std::numeric_limits<double>::infinity(), b);
}

Value top_positions(const Node& node, const Dim& count, Builder& b) {
  const Value x = node.input(0);
  b.assume_at_most(0, count);
  return node.host("top_positions", {x, b.size(DType::int64, count)},
                   {{DType::int32, joined(part(x.shape(), 0, -1), {count})}},
                   {{"sorts", host::attribute(node.attr("sorted", true))}})[0];
}

Values top_k(const Node& node, Builder& b) {
  const Value x = node.input(0);
  const int last = checked_axis(-1, x.rank());
  const Dim count = node.op() == "TopK" ? Dim(node.attr<int64_t>("k")) : product(node.sizes(1));
  const Value positions = top_positions(node, count, b);
  return {b.gather(x, positions, last, last), b.cast(positions, node.dtype_attr("index_type", DType::int32))};
}

// (x, n): the n-th smallest along the last axis, counted from 0.
Value nth_element(const Node& node, Builder& b) {
  const Value x = node.input(0);
  const int last = checked_axis(-1, x.rank());
  const Dim n = product(node.sizes(1));
  const Dim count = node.attr("reverse", false) ? n + 1 : x.dim(last) - n;
  const Value position = b.slice_axis(top_positions(node, count, b), last, count - 1, 1);
  return b.gather(x, b.reshape(position, part(x.shape(), 0, last)), last, last);
}

Value invert_permutation(const Node& node, Builder& /*b*/) {
  return node.host("invert_permutation", {node.input(0)}, {node.input(0).type()})[0];
}

// (x, shifts, axes)
Value roll(const Node& node, Builder& b) {
  Value x = node.input(0);
  const Axes axes = node.axes(2, x.rank());
  const Value shifts = b.reshape(b.cast(node.input(1), DType::int64), {std::ssize(axes)});
  for (int i = 0; i < std::ssize(axes); ++i) {
    const Dim length = x.dim(axes[i]);
    const Value sources = b.sub(b.iota(DType::int64, {length}, 0), b.slice_axis(shifts, 0, i, 1));
    x = b.gather(x, b.binary(OpKind::floor_mod, sources, b.size(DType::int64, max(length, 1))), axes[i]);
  }
  return x;
}

// A length out of range becomes an index out of range.
Value reverse_sequence(const Node& node, Builder& b) {
  const int rank = node.input(0).rank();
  const Axes leading{checked_axis(node.int_attr("batch_dim", 0), rank),
                     checked_axis(node.attr<int64_t>("seq_dim"), rank)};
  const Axes layout = joined(leading, other_axes(leading, rank));
  const Value x = b.transpose(node.input(0), layout);
  const Shape shape = part(x.shape(), 0, 2);
  const Value lengths = b.broadcast(b.cast(node.input(1), DType::int64), shape, {0});
  const Value steps = b.iota(DType::int64, shape, 1);
  const Value mirrored = b.sub(b.sub(lengths, steps), b.like(steps, 1));
  const Value is_mirrored = b.binary(OpKind::logical_or, b.less(steps, lengths), b.less(lengths, b.like(lengths, 0)));
  return b.transpose(b.gather(x, b.select(is_mirrored, mirrored, steps), 1, 1), inverse(layout));
}

// (start, stop, count). The last element is `stop` exactly.
Value lin_space(const Node& node, Builder& b) {
  const Value start = node.input(0);
  const Dim count = product(node.sizes(2));
  b.assume_at_most(1, count);
  const Dim steps = max(count - 1, 1);
  const Value step = b.div(b.sub(node.input(1), start), b.size(start.dtype(), steps));
  const Value positions = b.iota(DType::int64, {count}, 0);
  return b.select(b.equal(positions, b.size(DType::int64, steps)), node.input(1),
                  b.add(start, b.mul(step, b.cast(positions, start.dtype()))));
}

constexpr auto rules = std::to_array<Rule>({
    {"Cumprod", cumulative_product},
    {"Cumsum", cumulative_sum},
    {"CumulativeLogsumexp", cumulative_log_sum},
    {"InvertPermutation", invert_permutation},
    {"LinSpace", lin_space},
    {"NthElement", nth_element},
    {"ReverseSequence", reverse_sequence},
    {"Roll", roll},
    {"TopK", top_k, "values indices "},
    {"TopKV2", top_k, "values indices "},
});

}  // namespace

std::span<const Rule> order_rules() { return rules; }

}  // namespace stoker::tf
