#include <array>

#include "import/tf/ops/ragged.h"
#include "import/tf/ops/settings.h"
#include "import/tf/rules.h"

namespace stoker::tf {
namespace {

Value as_vector(const Shape& shape, Builder& b) { return b.sizes(DType::int64, {std::ssize(shape)}, shape); }

// (indices, shape, values, default). Indices of a vector may lack their last axis, and one value may serve for all.
Value to_dense(const Node& node, Builder& b) {
  Value indices = node.input(0);
  if (indices.rank() < 2) indices = b.reshape(indices, {product(indices.shape()), 1});
  const Value values = b.broadcast_to(node.input(2), {indices.dim(0)});
  return node.host("sparse_to_dense", {indices, node.input(1), values, b.reshape(node.input(3), {})},
                   {{values.dtype(), node.sizes(1)}}, {setting(node, "validate_indices", true)})[0];
}

// (indices, shape, new shape). The resulting shape is given as sizes where it can be, for the ops that follow.
Values reshape(const Node& node, Builder& b) {
  const Dim rank = product(node.input(2).shape());
  Values results = node.host("sparse_reshape", {node.input(0), node.input(1), node.input(2)},
                             {{DType::int64, {coordinate(node.input(0), 0, b).dim(0), rank}}, {DType::int64, {rank}}});
  const std::optional<Shape> old_shape = node.known_sizes(1);
  std::optional<Shape> shape = node.known_sizes(2);
  if (!old_shape || !shape) return results;
  if (const auto open = std::ranges::find(*shape, Dim(-1)); open != shape->end()) {
    *open = 1;
    *open = exact_div(product(*old_shape), product(*shape)).value_or(-1);
  }
  if (std::ranges::all_of(*shape, &Dim::is_known_nonnegative)) results[1] = as_vector(*shape, b);
  return results;
}

// (indices, values, shape)
Values reorder(const Node& node, Builder& /*b*/) {
  return node.host("sparse_reorder", {node.input(0), node.input(1)}, {node.input(0).type(), node.input(1).type()});
}

Dim first_size(const Node& node, Value shape, Builder& b) {
  return node.with_inputs({b.slice_axis(flattened(shape, b), 0, 0, 1)}).sizes(0)[0];
}

// (indices, values, shape, default)
Values fill_empty_rows(const Node& node, Builder& b) {
  const Dim rows = first_size(node, node.input(2), b);
  const Dim count = node.fresh_size();
  const Dim given = coordinate(node.input(0), 0, b).dim(0);
  return node.host("sparse_fill_empty_rows",
                   {node.input(0), node.input(1), b.size(DType::int64, rows), b.reshape(node.input(3), {})},
                   {{DType::int64, {count, node.input(0).dim(1)}},
                    {node.input(1).dtype(), {count}},
                    {DType::boolean, {rows}},
                    {DType::int64, {given}}});
}

// Sums the rows of `addends` that have the same target.
Value sum_rows(const Node& node, Value addends, Value targets, const Dim& count, Builder& b) {
  const Shape inner = part(addends.shape(), 1);
  const Value zeros = b.full({addends.dtype(), joined(Shape{count}, inner)}, 0);
  const Dim& rows = addends.dim(0);
  return node.host("scatter", {zeros, b.reshape(targets, {rows, 1}), b.reshape(addends, {rows, product(inner)})},
                   {zeros.type()},
                   {{"combiner", host::attribute(std::string(name_of(OpKind::add)))},
                    {"skips_negative", host::attribute(false)}})[0];
}

enum class Divisor : std::uint8_t { none, count, root_of_count };

// (data, indices, ascending segment ids), and perhaps the number of segments.
template <Divisor divisor>
Value segments(const Node& node, Builder& b) {
  const DType dtype = node.input(0).dtype();
  const Value ids = node.input(2);
  const Value rows = b.gather(node.input(0), flattened(node.input(1), b), checked_axis(0, node.input(0).rank()));
  const Dim count = node.inputs().size() > 3
                        ? product(node.sizes(3))
                        : node.host("count_segments", {ids}, {{DType::boolean, {node.fresh_size(), 0}}})[0].dim(0);
  const Value sums = sum_rows(node, b.cast(rows, is_short_float(dtype) ? DType::float32 : dtype), ids, count, b);
  if (divisor == Divisor::none) return b.cast(sums, dtype);
  Value members = b.max(sum_rows(node, b.full({sums.dtype(), {rows.dim(0)}}, 1), ids, count, b), b.like(sums, 1));
  if (divisor == Divisor::root_of_count) members = b.unary(OpKind::sqrt, members);
  return b.cast(b.div(sums, b.broadcast(members, sums.shape(), {0})), dtype);
}

// (indices, values, shape, dense)
Value matmul(const Node& node, Builder& b) {
  const int row_axis = node.attr("adjoint_a", false) ? 1 : 0;
  const Shape shape = node.sizes(2);
  Value dense = node.input(3);
  if (shape.size() != 2 || dense.rank() != 2)
    fail(ErrorKind::model, "it cannot multiply {} by {}", to_string(shape), dense.type());
  if (node.attr("adjoint_b", false)) dense = b.transpose(dense, {1, 0});
  b.assume_equal(shape[1 - row_axis], dense.dim(0));
  const Value rows = b.gather(dense, coordinate(node.input(0), 1 - row_axis, b), 0);
  const Value products = b.mul(rows, b.reshape(node.input(1), {rows.dim(0), 1}));
  return sum_rows(node, products, coordinate(node.input(0), row_axis, b), shape[row_axis], b);
}

// (N indices, N values, N shapes)
Values concat(const Node& node, Builder& b) {
  const std::size_t count = node.inputs().size() / 3;
  Shape shape = node.sizes(2 * count);
  const int axis = checked_axis(node.attr<int64_t>("concat_dim"), static_cast<int>(shape.size()));
  shape[axis] = 0;
  Values indices;
  Values values;
  for (std::size_t i = 0; i < count; ++i) {
    const Shape own = node.sizes(2 * count + i);
    if (own.size() != shape.size()) fail(ErrorKind::model, "its inputs differ in rank");
    for (const int other : other_axes({axis}, static_cast<int>(shape.size()))) b.assume_equal(shape[other], own[other]);
    Shape shift(shape.size());
    shift[axis] = shape[axis];
    indices.push_back(b.add(node.input(i), as_vector(shift, b)));
    values.push_back(node.input(count + i));
    shape[axis] += own[axis];
  }
  return joined(reorder(node.with_inputs({b.concat(indices, 0), b.concat(values, 0)}), b), {as_vector(shape, b)});
}

// (indices, values, shape, start, size)
Values slice(const Node& node, Builder& b) {
  const Value start = node.input(3);
  const Value zero = b.like(start, 0);
  const Value shape = b.max(b.min(b.sub(node.input(2), start), node.input(4)), zero);
  const Value indices = b.sub(node.input(0), start);
  const Value is_inside =
      b.binary(OpKind::logical_and, b.binary(OpKind::less_equal, zero, indices), b.less(indices, shape));
  const Value kept =
      node.host("where", {b.reduce(Reducer::all, is_inside, {1})}, {{DType::int64, {node.fresh_size(), 1}}})[0];
  return {b.gather(indices, flattened(kept, b), 0), b.gather(node.input(1), flattened(kept, b), 0), shape};
}

// (indices, values, shape, axes) to a dense array.
Value reduce_sum(const Node& node, Builder& b) {
  Shape shape = node.sizes(2);
  const int rank = static_cast<int>(shape.size());
  const Axes axes = node.axes(3, rank);
  for (const int axis : axes) shape[axis] = 1;
  const Axes kept = other_axes(axes, rank);
  const Value values = flattened(node.input(1), b);
  Value targets = b.full({DType::int64, values.shape()}, 0);
  for (const int axis : kept)
    targets = b.add(b.mul(targets, b.size(DType::int64, shape[axis])), coordinate(node.input(0), axis, b));
  return b.reshape(sum_rows(node, values, targets, product(shape), b),
                   node.attr("keep_dims", false) ? shape : pick(shape, kept));
}

// How the values of one combination become one.
struct Crossing {
  bool is_hashed = false;
  int64_t buckets = 0;
  Extents hash_key;
  Extents salt;
  Tensor separator = host::attribute(std::string("_X_"));
};

// (N indices, N values, N shapes, dense matrices up to `end`)
Values cross(const Node& node, std::size_t end, const Crossing& crossing, Builder& b) {
  const std::size_t sparse_count = node.attr<int64_t>("N");
  Shape rows;
  Values features;
  for (std::size_t i = 0; i < sparse_count; ++i) {
    rows.push_back(first_size(node, node.input(2 * sparse_count + i), b));
    features.insert(features.end(), {node.input(i), node.input(sparse_count + i)});
  }
  for (std::size_t i = 3 * sparse_count; i < end; ++i) {
    const Value dense = node.input(i);
    rows.push_back(dense.dim(checked_axis(0, dense.rank())));
    features.insert(features.end(), {b.reshape(b.iota(DType::int64, dense.shape(), 0), {product(dense.shape()), 1}),
                                     flattened(dense, b)});
  }
  if (rows.empty()) fail(ErrorKind::model, "it crosses no features");
  for (const Dim& other : rows) b.assume_equal(rows[0], other);
  const DType dtype = crossing.is_hashed ? DType::int64 : DType::string;
  const Values crossed = node.host("sparse_cross", joined(Values{b.size(DType::int64, rows[0])}, features),
                                   {{dtype, {node.fresh_size()}}, {DType::int64, {rows[0] + 1}}},
                                   {{"hashed_output", host::attribute(crossing.is_hashed)},
                                    {"num_buckets", host::attribute(crossing.buckets)},
                                    {"hash_key", host::attribute(crossing.hash_key)},
                                    {"salt", host::attribute(crossing.salt)},
                                    {"separator", crossing.separator}});
  return to_sparse(node, crossed[0], {crossed[1]}, b);
}

Values cross_by_attributes(const Node& node, Builder& b) {
  return cross(node, node.inputs().size(),
               {node.attr("hashed_output", false), node.int_attr("num_buckets", 0), {node.int_attr("hash_key", 0)}}, b);
}

// (features..., separator)
Values cross_joined(const Node& node, Builder& b) {
  const std::size_t end = node.inputs().size() - 1;
  return cross(node, end, {.separator = node.tensor(end)}, b);
}

// (features..., number of buckets, whether the hash is strong, salt)
Values cross_hashed(const Node& node, Builder& b) {
  const std::size_t end = node.inputs().size() - 3;
  const Crossing crossing{true, node.integer(end), {}, node.integer(end + 1) != 0 ? node.integers(end + 2) : Extents()};
  const std::size_t sparse_count = node.attr<int64_t>("N");
  for (std::size_t i = sparse_count; i < end; ++i) {
    const bool is_shape = i >= 2 * sparse_count && i < 3 * sparse_count;
    if (!is_shape && node.input(i).dtype() != DType::string)
      fail(ErrorKind::unsupported, "it is supported for strings only");
  }
  return cross(node, end, crossing, b);
}

constexpr std::string_view sparse_outputs = "output_indices output_values output_shape ";

constexpr auto rules = std::to_array<Rule>({
    {"SparseConcat", concat, sparse_outputs},
    {"SparseCross", cross_by_attributes, sparse_outputs},
    {"SparseCrossHashed", cross_hashed, sparse_outputs},
    {"SparseCrossV2", cross_joined, sparse_outputs},
    {"SparseFillEmptyRows", fill_empty_rows, "output_indices output_values empty_row_indicator reverse_index_map "},
    {"SparseReduceSum", reduce_sum},
    {"SparseReorder", reorder, "output_indices output_values "},
    {"SparseReshape", reshape, "output_indices output_shape "},
    {"SparseSegmentMean", segments<Divisor::count>},
    {"SparseSegmentMeanWithNumSegments", segments<Divisor::count>},
    {"SparseSegmentSqrtN", segments<Divisor::root_of_count>},
    {"SparseSegmentSqrtNWithNumSegments", segments<Divisor::root_of_count>},
    {"SparseSegmentSum", segments<Divisor::none>},
    {"SparseSegmentSumWithNumSegments", segments<Divisor::none>},
    {"SparseSlice", slice, sparse_outputs},
    {"SparseTensorDenseMatMul", matmul},
    {"SparseToDense", to_dense},
});

}  // namespace

std::span<const Rule> sparse_rules() { return rules; }

}  // namespace stoker::tf
