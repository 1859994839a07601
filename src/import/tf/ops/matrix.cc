#include <array>

#include "import/tf/numbers.h"
#include "import/tf/rules.h"

namespace stoker::tf {
namespace {

Value cross(const Node& node, Builder& b) {
  for (const Value x : node.inputs()) b.assume_equal(x.dim(-1), 3);
  const auto turned = [&](std::size_t input, int64_t by) {
    const Value x = node.input(input);
    return b.gather(x, b.sizes(DType::int32, {3}, {by, (by + 1) % 3, (by + 2) % 3}), x.rank() - 1);
  };
  return b.sub(b.mul(turned(0, 1), turned(1, 2)), b.mul(turned(0, 2), turned(1, 1)));
}

Value diag(const Node& node, Builder& b) {
  const Value x = node.input(0);
  const Shape square(2, product(x.shape()));
  const Value on_diagonal = b.equal(b.iota(DType::int32, square, 0), b.iota(DType::int32, square, 1));
  return b.reshape(b.select(on_diagonal, b.reshape(x, {square[0]}), b.like(x, 0)), joined(x.shape(), x.shape()));
}

Value diag_part(const Node& node, Builder& b) {
  const Value x = node.input(0);
  const Shape shape = part(x.shape(), 0, x.rank() / 2);
  const Dim count = product(shape);
  const Value positions = b.mul(b.iota(DType::int64, {count}, 0), b.size(DType::int64, count + 1));
  return b.reshape(b.gather(b.reshape(x, {count * count}), positions, 0), shape);
}

// The diagonals from `high` down to `low` of a matrix, packed as rows of one length.
struct Band {
  int64_t low = 0;
  int64_t high = 0;
  std::string alignment;

  int64_t count() const { return high - low + 1; }
  Dim length(const Dim& rows, const Dim& columns) const {
    return min(rows + std::min<int64_t>(high, 0), columns - std::max<int64_t>(low, 0));
  }
  int packed_rank() const { return low == high ? 1 : 2; }

  // How much padding comes before each of these diagonals in its row.
  Value indent(Value diagonal, const Dim& rows, const Dim& columns, Builder& b) const {
    const Value zero = b.like(diagonal, 0);
    const Value own = b.min(b.add(b.size(DType::int32, rows), b.min(diagonal, zero)),
                            b.sub(b.size(DType::int32, columns), b.max(diagonal, zero)));
    const Value spare = b.sub(b.size(DType::int32, length(rows, columns)), own);
    return b.select(b.less(diagonal, zero), alignment.ends_with("RIGHT") ? spare : zero,
                    alignment.starts_with("RIGHT") ? spare : zero);
  }
};

// The first version of each op has the main diagonal alone, and the second aligns to the left.
Band band_of(const Node& node, std::size_t input) {
  constexpr int64_t farthest = int64_t{1} << 30;
  const Extents range = node.inputs().size() > input ? node.integers(input) : Extents{0};
  if (range.empty() || range.size() > 2 || range.front() > range.back() || range.front() < -farthest ||
      range.back() > farthest) {
    fail(ErrorKind::model, "[{}] is no range of diagonals", join(range));
  }
  return {range.front(), range.back(),
          node.attr<std::string>("align", node.op().ends_with("V3") ? "RIGHT_LEFT" : "LEFT_LEFT")};
}

// Takes from the last `rank` axes of x, as if they were one, where `wanted` holds.
Value take(Value x, int rank, Value positions, Value wanted, Value otherwise, Builder& b) {
  const Shape batch = part(x.shape(), 0, -rank);
  const Value flat = b.reshape(x, joined(batch, {product(part(x.shape(), -rank))}));
  return b.select(wanted, b.gather(flat, b.select(wanted, positions, b.like(positions, 0)), x.rank() - rank),
                  otherwise);
}

Value with_band(Value matrix, Value packed, const Band& band, Builder& b) {
  const Shape plane{matrix.dim(-2), matrix.dim(-1)};
  b.assume_equal(packed.dim(-1), band.length(plane[0], plane[1]));
  if (band.packed_rank() == 2) b.assume_equal(packed.dim(-2), band.count());
  const Value row = b.iota(DType::int32, plane, 0);
  const Value column = b.iota(DType::int32, plane, 1);
  const Value diagonal = b.sub(column, row);
  const Value start = b.mul(b.sub(b.size(DType::int32, band.high), diagonal), b.size(DType::int32, packed.dim(-1)));
  const Value positions = b.add(b.add(start, band.indent(diagonal, plane[0], plane[1], b)), b.min(row, column));
  return take(packed, band.packed_rank(), positions, is_between(diagonal, band.low, band.high, b), matrix, b);
}

// (diagonals, range, rows, columns, padding), where a size of -1 is as small as can be.
Value matrix_diag(const Node& node, Builder& b) {
  const Value packed = node.input(0);
  const Band band = band_of(node, 1);
  const bool is_plain = node.inputs().size() == 1;
  const Shape least{packed.dim(-1) - std::min<int64_t>(band.high, 0), packed.dim(-1) + std::max<int64_t>(band.low, 0)};
  Shape plane = is_plain ? least : Shape{product(node.sizes(2)), product(node.sizes(3))};
  if (plane == Shape(2, -1)) plane = Shape(2, max(least[0], least[1]));
  for (const int axis : {0, 1}) {
    if (plane[axis] == -1) plane[axis] = least[axis];
  }
  const Shape batch = part(packed.shape(), 0, checked_axis(-band.packed_rank(), packed.rank()));
  return with_band(b.broadcast_to(is_plain ? b.like(packed, 0) : node.input(4), joined(batch, plane)), packed, band, b);
}

Value matrix_set_diag(const Node& node, Builder& b) {
  return with_band(node.input(0), node.input(1), band_of(node, 2), b);
}

// (matrix, range, padding)
Value matrix_diag_part(const Node& node, Builder& b) {
  const Value x = node.input(0);
  const Band band = band_of(node, 1);
  const Dim& rows = x.dim(-2);
  const Dim& columns = x.dim(-1);
  const Shape packed{band.count(), band.length(rows, columns)};
  const Value diagonal = b.sub(b.size(DType::int32, band.high), b.iota(DType::int32, packed, 0));
  const Value step = b.sub(b.iota(DType::int32, packed, 1), band.indent(diagonal, rows, columns, b));
  const Value row = b.sub(step, b.min(diagonal, b.like(diagonal, 0)));
  const Value column = b.add(row, diagonal);
  const Value inside =
      b.binary(OpKind::logical_and, is_between(row, 0, rows - 1, b), is_between(column, 0, columns - 1, b));
  const Value padding = node.inputs().size() > 2 ? node.input(2) : b.like(x, 0);
  const Value result = take(x, 2, b.add(b.mul(row, b.size(DType::int32, columns)), column), inside, padding, b);
  return b.reshape(result, joined(part(x.shape(), 0, -2), part(packed, -band.packed_rank())));
}

// A start is moved so that `extent` elements from it lie within x.
Value start_along(int axis, Value starts, Value x, const Dim& extent, Builder& b) {
  b.assume_at_most(extent, x.dim(axis));
  return b.cast(clamped(b.slice_axis(starts, 0, axis, 1), x.dim(axis) - extent, b), DType::int32);
}

// (x, starts, sizes)
Value dynamic_slice(const Node& node, Builder& b) {
  Value x = node.input(0);
  const Shape sizes = node.sizes(2);
  if (sizes.size() != x.rank()) fail(ErrorKind::model, "it has {} sizes for {}", sizes.size(), x.type());
  for (int axis = 0; axis < x.rank(); ++axis) {
    if (sizes[axis] == x.dim(axis)) continue;
    const Value start = start_along(axis, node.input(1), x, sizes[axis], b);
    x = b.gather(x, b.add(b.iota(DType::int32, {sizes[axis]}, 0), start), axis);
  }
  return x;
}

// (x, update, starts)
Value dynamic_update_slice(const Node& node, Builder& b) {
  const Value x = node.input(0);
  Value update = node.input(1);
  if (update.rank() != x.rank()) fail(ErrorKind::model, "it cannot write {} into {}", update.type(), x.type());
  Value inside = b.scalar(DType::boolean, 1);
  for (int axis = 0; axis < x.rank(); ++axis) {
    const Dim extent = update.dim(axis);
    if (extent == 0) return x;
    if (extent == x.dim(axis)) continue;
    const Value start = start_along(axis, node.input(2), x, extent, b);
    const Value sources = b.sub(b.iota(DType::int32, {x.dim(axis)}, 0), start);
    update = b.gather(update, clamped(sources, extent - 1, b), axis);
    inside =
        b.binary(OpKind::logical_and, inside, b.broadcast(is_between(sources, 0, extent - 1, b), x.shape(), {axis}));
  }
  return b.select(inside, update, x);
}

Value square_matrices(const Node& node, Builder& b) {
  const Value x = node.input(0);
  b.assume_equal(x.dim(checked_axis(-2, x.rank())), x.dim(-1));
  return x;
}

Value transposed(Value x, Builder& b) {
  return b.transpose(x, joined(axis_range(0, x.rank() - 2), {x.rank() - 1, x.rank() - 2}));
}

// How far each element of a matrix lies above the diagonal.
Value diagonals_of(Value x, Builder& b) {
  const Shape plane = part(x.shape(), -2);
  return b.sub(b.iota(DType::int32, plane, 1), b.iota(DType::int32, plane, 0));
}

Value solved(const Node& node, Value x, Value sides, Builder& b) {
  b.assume_equal(x.dim(-1), sides.dim(checked_axis(-2, sides.rank())));
  const Shape batch = b.broadcast_shape(part(x.shape(), 0, -2), part(sides.shape(), 0, -2));
  const auto whole = [&](Value y) { return b.broadcast_to(y, joined(batch, part(y.shape(), -2))); };
  sides = whole(sides);
  return node.host("solve", {whole(node.attr("adjoint", false) ? transposed(x, b) : x), sides}, {sides.type()})[0];
}

Value solve(const Node& node, Builder& b) { return solved(node, square_matrices(node, b), node.input(1), b); }

Value solve_triangular(const Node& node, Builder& b) {
  const Value x = square_matrices(node, b);
  const Value above = diagonals_of(x, b);
  const Value is_ignored = b.greater(node.attr("lower", true) ? above : b.neg(above), b.like(above, 0));
  return solved(node, b.select(is_ignored, b.like(x, 0), x), node.input(1), b);
}

Value matrix_inverse(const Node& node, Builder& b) {
  const Value x = square_matrices(node, b);
  return solved(node, x, b.cast(b.equal(diagonals_of(x, b), b.scalar(DType::int32, 0)), x.dtype()), b);
}

// Numbers along the last axis whose product is the determinant.
Value pivots_of(const Node& node, Builder& b) {
  const Value x = square_matrices(node, b);
  return node.host("pivots", {x}, {{x.dtype(), part(x.shape(), 0, -1)}})[0];
}

Value determinant(const Node& node, Builder& b) {
  const Value pivots = pivots_of(node, b);
  return b.reduce(Reducer::product, pivots, {pivots.rank() - 1});
}

Values log_determinant(const Node& node, Builder& b) {
  const Value pivots = pivots_of(node, b);
  const Axes last{pivots.rank() - 1};
  return {b.reduce(Reducer::product, b.unary(OpKind::sign, pivots), last),
          b.reduce(Reducer::sum, b.unary(OpKind::log, b.unary(OpKind::abs, pivots)), last)};
}

Value cholesky(const Node& node, Builder& b) {
  return node.host("cholesky", {square_matrices(node, b)}, {node.input(0).type()})[0];
}

constexpr auto rules = std::to_array<Rule>({
    {"Cholesky", cholesky},
    {"Cross", cross},
    {"Diag", diag},
    {"DiagPart", diag_part},
    {"LogMatrixDeterminant", log_determinant, "sign log_abs_determinant "},
    {"MatrixDeterminant", determinant},
    {"MatrixDiag", matrix_diag},
    {"MatrixDiagPart", matrix_diag_part},
    {"MatrixDiagPartV2", matrix_diag_part},
    {"MatrixDiagPartV3", matrix_diag_part},
    {"MatrixDiagV2", matrix_diag},
    {"MatrixDiagV3", matrix_diag},
    {"MatrixInverse", matrix_inverse},
    {"MatrixSetDiag", matrix_set_diag},
    {"MatrixSetDiagV2", matrix_set_diag},
    {"MatrixSetDiagV3", matrix_set_diag},
    {"MatrixSolve", solve},
    {"MatrixTriangularSolve", solve_triangular},
    {"XlaDynamicSlice", dynamic_slice},
    {"XlaDynamicUpdateSlice", dynamic_update_slice},
});

}  // namespace

std::span<const Rule> matrix_rules() { return rules; }

}  // namespace stoker::tf
