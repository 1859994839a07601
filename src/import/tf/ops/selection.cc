#include <array>

#include "import/tf/ops/ragged.h"
#include "import/tf/ops/settings.h"
#include "import/tf/rules.h"

namespace stoker::tf {
namespace {

Value where(const Node& node, Builder& /*b*/) {
  return node.host("where", {node.input(0)}, {{DType::int64, {node.fresh_size(), node.input(0).rank()}}})[0];
}

// (x), or (x, no axis or one)
Values unique(const Node& node, Builder& b) {
  const int rank = node.input(0).rank();
  Axes leading = node.inputs().size() > 1 ? node.axes(1, rank) : Axes();
  if (leading.empty() && rank == 1) leading = {0};
  if (leading.size() != 1) fail(ErrorKind::model, "it needs a vector, or one axis");
  const Axes layout = joined(leading, other_axes(leading, rank));
  const Value x = b.transpose(node.input(0), layout);
  const DType dtype = node.dtype_attr("out_idx", DType::int32);
  const Dim count = node.fresh_size();
  Values results = node.host(
      "unique", {x}, {{x.dtype(), joined(Shape{count}, part(x.shape(), 1))}, {dtype, {x.dim(0)}}, {dtype, {count}}},
      {setting("index_dtype", dtype)});
  results[0] = b.transpose(results[0], inverse(layout));
  if (!node.op().starts_with("UniqueWithCounts")) results.pop_back();
  return results;
}

Values list_diff(const Node& node, Builder& b) {
  const Dim count = node.fresh_size();
  const Values kept = node.host("difference", {flattened(node.input(0), b), flattened(node.input(1), b)},
                                {{node.input(0).dtype(), {count}}, {DType::int64, {count}}});
  return {kept[0], b.cast(kept[1], node.dtype_attr("out_idx", DType::int32))};
}

// One row of `data` for each element of `labels`.
Value rows_for(Value labels, Value data, Builder& b) {
  if (labels.rank() > data.rank())
    fail(ErrorKind::model, "{} does not label the rows of {}", labels.type(), data.type());
  for (int axis = 0; axis < labels.rank(); ++axis) b.assume_equal(labels.dim(axis), data.dim(axis));
  return b.reshape(data, joined(Shape{product(labels.shape())}, part(data.shape(), labels.rank())));
}

// (data, partitions)
Values partition(const Node& node, Builder& b) {
  constexpr int64_t most = 1 << 20;
  const int64_t count = node.attr<int64_t>("num_partitions");
  if (count < 1 || count > most) fail(ErrorKind::model, "it makes {} partitions", count);
  std::vector<Type> types;
  while (std::ssize(types) < count) types.push_back({DType::int64, {node.fresh_size()}});
  const Value rows = rows_for(node.input(1), node.input(0), b);
  Values parts = node.host("partition", {node.input(1)}, types, {{"count", host::attribute(count)}});
  for (Value& piece : parts) piece = b.gather(rows, piece, 0);
  return parts;
}

// (N indices, N data). A row that no index names is blank.
Value stitch(const Node& node, Builder& b) {
  const std::size_t count = std::max<std::size_t>(node.inputs().size() / 2, 1);
  Values indices;
  Values rows;
  for (std::size_t i = 0; i < count; ++i) {
    indices.push_back(flattened(node.input(i), b));
    rows.push_back(rows_for(node.input(i), node.input(count + i), b));
  }
  rows.push_back(b.full({rows[0].dtype(), joined(Shape{1}, part(rows[0].shape(), 1))}, 0));
  const Value sources = node.host("last_positions", {b.concat(indices, 0)}, {{DType::int64, {node.fresh_size()}}})[0];
  return b.gather(b.concat(rows, 0), sources, 0);
}

// Values to count, each in a row of the result. `outer` is the number of rows, or empty if the result is a vector.
struct Tally {
  Value rows;
  Value values;
  Shape outer;
};

Tally all_values(const Node& node, Builder& b) {
  return {b.full({DType::int64, node.input(0).shape()}, 0), node.input(0)};
}

Tally dense_values(const Node& node, Builder& b) {
  const Value values = node.input(0);
  if (values.rank() > 2) fail(ErrorKind::model, "it cannot count {}", values.type());
  if (values.rank() < 2) return all_values(node, b);
  return {b.iota(DType::int64, values.shape(), 0), values, {values.dim(0)}};
}

// (row splits, values, ...)
Tally ragged_values(const Node& node, Builder& b) {
  const Values sparse = to_sparse(node, flattened(node.input(1), b), {node.input(0)}, b);
  return {coordinate(sparse[0], 0, b), sparse[1], {node.input(0).dim(0) - 1}};
}

// (indices, values, shape, ...)
Tally sparse_values(const Node& node, Builder& b) {
  const Shape shape = node.sizes(2);
  if (shape.size() < 2) return all_values(node.with_inputs({node.input(1)}), b);
  return {coordinate(node.input(0), 0, b), node.input(1), {shape[0]}};
}

// The weights are the last input.
Value count_bins(const Node& node, const Tally& tally, const Dim& bins, Builder& b) {
  const Value weights = node.inputs().back();
  const Shape shape{product(tally.outer), bins};
  const Value counts = node.host("count_bins", {tally.rows, tally.values, weights, b.sizes(DType::int64, {2}, shape)},
                                 {{weights.dtype(), shape}}, {setting(node, "binary_output", false)})[0];
  return b.reshape(counts, joined(tally.outer, {bins}));
}

// (..., number of bins, weights)
template <auto tally_of>
Value bincount(const Node& node, Builder& b) {
  return count_bins(node, tally_of(node, b), product(node.sizes(node.inputs().size() - 2)), b);
}

// (..., weights) to a sparse tensor.
template <auto tally_of>
Values count_sparse(const Node& node, Builder& b) {
  const Tally tally = tally_of(node, b);
  const Values occupied = node.host(
      "occupied_bins", {tally.rows, tally.values},
      {{DType::int64, {node.fresh_size(), 2}}, {DType::int64, {product(tally.values.shape())}}, {DType::int64, {}}},
      {setting<int64_t>(node, "minlength", -1), setting<int64_t>(node, "maxlength", -1)});
  const int64_t limit = node.int_attr("maxlength", -1);
  const Shape shape = joined(tally.outer, limit >= 0 ? Shape{limit} : node.with_inputs({occupied[2]}).sizes(0));
  const int64_t rank = std::ssize(shape);
  return {b.slice_axis(occupied[0], 1, 2 - rank, rank),
          count_bins(node, all_values(node.with_inputs({occupied[1]}), b), occupied[0].dim(0), b),
          b.sizes(DType::int64, {rank}, shape)};
}

// Short rows are compared with every value, which costs less than a visit to the host. NaN sorts first for a lower
// bound, and last for an upper one.
Value search(const Node& node, Value sorted, Value values, bool is_upper, Builder& b) {
  constexpr int64_t longest_compared = 128;
  if (sorted.rank() != 2 || values.rank() != 2)
    fail(ErrorKind::model, "it cannot search {} for {}", sorted.type(), values.type());
  b.assume_equal(sorted.dim(0), values.dim(0));
  const Dim length = sorted.dim(1);
  if (!length.is_static() || length.value() > longest_compared) {
    return node.host("search_sorted", {sorted, values}, {{DType::int32, values.shape()}},
                     {{"upper", host::attribute(is_upper)}})[0];
  }
  const Value bounds = b.reshape(sorted, {sorted.dim(0), 1, length});
  const Value x = b.reshape(values, joined(values.shape(), {1}));
  const Value is_passed = is_upper ? b.unary(OpKind::logical_not, b.less(x, bounds)) : b.less(bounds, x);
  return b.reduce(Reducer::sum, b.cast(is_passed, DType::int32), {2});
}

template <bool is_upper>
Value bound(const Node& node, Builder& b) {
  return b.cast(search(node, node.input(0), node.input(1), is_upper, b), node.dtype_attr("out_type", DType::int32));
}

Value bucketize(const Node& node, Builder& b) {
  const Value x = node.input(0);
  const auto boundaries = node.attr<std::vector<float>>("boundaries", {});
  if (!std::ranges::is_sorted(boundaries)) fail(ErrorKind::model, "its boundaries are not ascending");
  const DType dtype = x.dtype() == DType::float64 ? x.dtype() : DType::float32;
  const Value sorted =
      b.constant(make_tensor(dtype, {1, std::ssize(boundaries)}, {boundaries.begin(), boundaries.end()}));
  return b.reshape(search(node, sorted, b.reshape(b.cast(x, dtype), {1, product(x.shape())}), true, b), x.shape());
}

constexpr std::string_view counted = "output_indices output_values output_dense_shape ";

constexpr auto rules = std::to_array<Rule>({
    {"Bincount", bincount<all_values>},
    {"Bucketize", bucketize},
    {"DenseBincount", bincount<dense_values>},
    {"DenseCountSparseOutput", count_sparse<dense_values>, counted},
    {"DynamicPartition", partition},
    {"DynamicStitch", stitch},
    {"ListDiff", list_diff, "out idx "},
    {"LowerBound", bound<false>},
    {"ParallelDynamicStitch", stitch},
    {"RaggedBincount", bincount<ragged_values>},
    {"RaggedCountSparseOutput", count_sparse<ragged_values>, counted},
    {"SparseBincount", bincount<sparse_values>},
    {"SparseCountSparseOutput", count_sparse<sparse_values>, counted},
    {"Unique", unique, "y idx "},
    {"UniqueV2", unique, "y idx "},
    {"UniqueWithCounts", unique, "y idx count "},
    {"UniqueWithCountsV2", unique, "y idx count "},
    {"UpperBound", bound<true>},
    {"Where", where},
});

}  // namespace

std::span<const Rule> selection_rules() { return rules; }

}  // namespace stoker::tf
