#include "import/tf/ops/ragged.h"

#include <array>

#include "import/tf/rules.h"

namespace stoker::tf {
namespace {

Dim rows_of(Value x) { return x.dim(checked_axis(0, x.rank())); }

// (shape, values, default, partitions...). A partition is row splits, or the row of each value; the first may be just
// the number of rows. The shape is a scalar if it says nothing.
Value to_tensor(const Node& node, Builder& b) {
  const Value values = node.input(1);
  const Shape inner = part(values.shape(), checked_axis(0, values.rank()) + 1);
  Values levels;
  std::optional<Dim> rows;
  std::size_t next = 3;
  for (const std::string& kind : node.attr<std::vector<std::string>>("row_partition_types")) {
    const Value partition = node.input(next++);
    if (kind == "FIRST_DIM_SIZE") {
      rows = product(node.sizes(next - 1));
    } else if (kind == "ROW_SPLITS") {
      levels.push_back(partition);
      rows.reset();
    } else if (kind == "VALUE_ROWIDS" && (rows || !levels.empty())) {
      if (!rows) rows = node.with_inputs({b.slice_axis(levels.back(), 0, rows_of(levels.back()) - 1, 1)}).sizes(0)[0];
      levels.push_back(
          node.host("ragged_splits", {partition, b.size(DType::int64, *rows)}, {{DType::int64, {*rows + 1}}})[0]);
      rows = rows_of(partition);
    } else {
      fail(ErrorKind::unsupported, "a partition by {} is not supported there", kind);
    }
  }
  if (levels.empty()) fail(ErrorKind::model, "it has no ragged axis");

  const int64_t rank = std::ssize(levels) + 1;
  const Value wanted =
      node.input(0).rank() == 0 ? b.full({DType::int64, {rank}}, -1) : b.slice_axis(node.input(0), 0, 0, rank);
  const std::optional<Shape> known = node.with_inputs({wanted}).known_sizes(0);
  Shape shape;
  for (int axis = 0; axis < rank; ++axis) {
    if (known && known->at(axis).is_known_nonnegative()) {
      shape.push_back(known->at(axis));
    } else {
      shape.push_back(known && axis == 0 && known->at(0) == -1 ? rows_of(levels[0]) - 1 : node.fresh_size());
    }
  }
  Value gap = node.input(2);
  if (gap.rank() > 0) gap = b.broadcast_to(gap, inner);
  return node.host("ragged_to_dense", joined(Values{wanted, values, gap}, levels),
                   {{values.dtype(), joined(shape, inner)}})[0];
}

// (row splits..., values)
Values ragged_to_sparse(const Node& node, Builder& b) {
  const Value values = node.input(node.inputs().size() - 1);
  return to_sparse(node, values, part(node.inputs(), 0, -1), b);
}

// (starts, limits, steps)
Values ranges(const Node& node, Builder& b) {
  Shape shape{1};
  for (std::size_t i = 0; i < 3; ++i) shape = b.broadcast_shape(shape, node.input(i).shape());
  Values operands;
  for (std::size_t i = 0; i < 3; ++i) operands.push_back(b.broadcast_to(node.input(i), shape));
  const Values ragged = node.host("ragged_ranges", operands,
                                  {{DType::int64, {product(shape) + 1}}, {node.input(0).dtype(), {node.fresh_size()}}});
  return {b.cast(ragged[0], node.dtype_attr("Tsplits", DType::int64)), ragged[1]};
}

// (row splits..., values, indices). Each axis of the indices but the first becomes a level of equal rows.
Values gather(const Node& node, Builder& b) {
  const std::size_t depth = node.attr<int64_t>("PARAMS_RAGGED_RANK");
  const Value indices = node.input(depth + 1);
  const DType dtype = node.input(0).dtype();
  Values results;
  for (int axis = 1; axis < indices.rank(); ++axis) {
    const Value rows = b.iota(dtype, {product(part(indices.shape(), 0, axis)) + 1}, 0);
    results.push_back(b.mul(rows, b.size(dtype, indices.dim(axis))));
  }
  Value rows = flattened(indices, b);
  for (std::size_t level = 0; level < depth; ++level) {
    const Dim count = rows_of(node.input(level + 1)) - (level + 1 < depth ? 1 : 0);
    const Values taken = node.host("ragged_gather", {node.input(level), b.size(DType::int64, count), rows},
                                   {{dtype, {rows.dim(0) + 1}}, {DType::int64, {node.fresh_size()}}});
    // A single index leaves one level fewer.
    if (level > 0 || indices.rank() > 0) results.push_back(taken[0]);
    rows = taken[1];
  }
  results.push_back(b.gather(node.input(depth), rows, 0));
  return results;
}

int count_gathered(const NodeDef& node, std::string_view output_arg) {
  if (output_arg == "output_dense_values") return 1;
  const auto* rank = node.find<int64_t>("OUTPUT_RAGGED_RANK");
  return rank != nullptr ? static_cast<int>(*rank) : 0;
}

constexpr auto rules = std::to_array<Rule>({
    {"RaggedGather", gather, "output_nested_splits output_dense_values ", count_gathered},
    {"RaggedRange", ranges, "rt_nested_splits rt_dense_values "},
    {"RaggedTensorToSparse", ragged_to_sparse, "sparse_indices sparse_values sparse_dense_shape "},
    {"RaggedTensorToTensor", to_tensor},
});

}  // namespace

Value coordinate(Value indices, int axis, Builder& b) {
  if (indices.rank() != 2) fail(ErrorKind::model, "{} are not the indices of a sparse tensor", indices.type());
  return flattened(b.slice_axis(indices, 1, axis, 1), b);
}

Values to_sparse(const Node& node, Value values, const Values& splits, Builder& b) {
  if (splits.empty()) fail(ErrorKind::model, "it has no ragged axis");
  const Dim count = rows_of(values);
  const int64_t rank = std::ssize(splits) + 1;
  std::vector<Type> types{{DType::int64, {count, rank}}};
  while (std::ssize(types) < rank) types.push_back({DType::boolean, {node.fresh_size(), 0}});
  const Values found = node.host("ragged_coordinates", joined(Values{b.size(DType::int64, count)}, splits), types);
  Shape shape{rows_of(splits[0]) - 1};
  for (const Value longest : part(found, 1)) shape.push_back(longest.dim(0));
  shape = joined(shape, part(values.shape(), 1));

  Values columns{b.broadcast(found[0], joined(values.shape(), {rank}), {0, values.rank()})};
  for (int axis = 1; axis < values.rank(); ++axis)
    columns.push_back(b.iota(DType::int64, joined(values.shape(), {1}), axis));
  const Value indices = b.reshape(b.concat(columns, values.rank()), {product(values.shape()), std::ssize(shape)});
  return {indices, flattened(values, b), b.sizes(DType::int64, {std::ssize(shape)}, shape)};
}

std::span<const Rule> ragged_rules() { return rules; }

}  // namespace stoker::tf
