// Projective transforms of images, which Keras's rotations, zooms and translations are.

#include <array>

#include "import/tf/numbers.h"
#include "import/tf/rules.h"

namespace stoker::tf {
namespace {

// Brings positions beyond the image back into it, in TensorFlow's own steps.
Value folded(Value at, const Dim& extent, const std::string& mode, Builder& b) {
  if (mode == "CONSTANT") return at;
  const auto size = [&](const Dim& dim) { return b.size(DType::float32, dim); };
  const auto times_in = [&](Value x, const Dim& period) { return b.unary(OpKind::floor, b.div(x, size(period))); };
  const Value one = b.like(at, 1);
  const Value is_before = b.less(at, b.like(at, 0));
  const Value is_after = b.greater(at, size(extent - 1));
  if (mode == "REFLECT") {
    const Dim period = extent * 2;
    const Value low = b.add(at, b.mul(size(period), times_in(b.neg(at), period)));
    const Value high = b.sub(at, b.mul(size(period), times_in(at, period)));
    const Value before = b.select(b.less(low, size(-extent)), b.add(low, size(period)), b.sub(b.neg(low), one));
    const Value after = b.select(b.less(high, size(extent)), high, b.sub(b.sub(size(period), high), one));
    at = b.select(is_before, before, b.select(is_after, after, at));
  } else if (mode == "WRAP") {
    const Dim period = max(extent - 1, 1);
    const Value before = b.add(at, b.mul(size(extent), b.add(times_in(b.neg(at), period), one)));
    at = b.select(is_before, before, b.select(is_after, b.sub(at, b.mul(size(extent), times_in(at, period))), at));
  } else if (mode != "NEAREST") {
    fail(ErrorKind::model, "it has the fill mode {}", mode);
  }
  return clamped(at, extent - 1, b);
}

// Halves go away from zero.
Value nearest(Value at, Builder& b) {
  const Value magnitude = b.unary(OpKind::floor, b.add(b.unary(OpKind::abs, at), b.like(at, 0.5)));
  return b.select(b.less(at, b.like(at, 0)), b.neg(magnitude), magnitude);
}

// (images, eight coefficients for each image or for all, size, what lies outside)
Value projective_transform(const Node& node, Builder& b) {
  const Value x = node.input(0);
  const Value transforms = node.input(1);
  const Shape size = node.sizes(2);
  if (x.rank() != 4 || transforms.rank() != 2 || size.size() != 2)
    fail(ErrorKind::model, "it cannot transform {} by {}", x.type(), transforms.type());
  b.assume_equal(transforms.dim(1), 8);
  const Shape grid{x.dim(0), size[0], size[1]};
  const auto coefficient = [&](int index) {
    return b.broadcast_to(b.reshape(b.slice_axis(transforms, 1, index, 1), {transforms.dim(0), 1, 1}), grid);
  };
  const auto linear = [&](int first) {
    return b.add(b.mul(coefficient(first), b.iota(DType::float32, grid, 2)),
                 b.mul(coefficient(first + 1), b.iota(DType::float32, grid, 1)));
  };
  const Value projection = b.add(linear(6), b.like(transforms, 1));
  const auto source = [&](int first, const Dim& extent) {
    const Value at = b.div(b.add(linear(first), coefficient(first + 2)), projection);
    return folded(at, extent, node.attr<std::string>("fill_mode", "CONSTANT"), b);
  };
  const Value columns = source(0, x.dim(2));
  const Value rows = source(3, x.dim(1));

  const Value fill = b.cast(node.inputs().size() > 3 ? node.input(3) : b.like(transforms, 0), x.dtype());
  const auto per_pixel = [&](Value y) { return b.reshape(y, joined(grid, {1})); };
  const Value pixels = b.reshape(x, {x.dim(0), x.dim(1) * x.dim(2), x.dim(3)});
  const auto read = [&](Value row, Value column) {
    const Value inside =
        b.binary(OpKind::logical_and, is_between(row, 0, x.dim(1) - 1, b), is_between(column, 0, x.dim(2) - 1, b));
    const auto index = [&](Value at) { return b.cast(b.select(inside, at, b.like(at, 0)), DType::int32); };
    const Value place = b.add(b.mul(index(row), b.size(DType::int32, x.dim(2))), index(column));
    return b.select(per_pixel(inside), b.gather(pixels, place, 1, 1), fill);
  };
  const auto between = [&](Value at, const std::function<Value(Value)>& sample) {
    const Value low = b.unary(OpKind::floor, at);
    const Value high = b.add(low, b.like(at, 1));
    return b.add(b.mul(per_pixel(b.sub(high, at)), sample(low)), b.mul(per_pixel(b.sub(at, low)), sample(high)));
  };
  const auto along_row = [&](Value row) {
    return between(columns, [&](Value column) { return b.cast(read(row, column), DType::float32); });
  };
  const Value warped = node.attr<std::string>("interpolation") == "NEAREST"
                           ? read(nearest(rows, b), nearest(columns, b))
                           : b.cast(between(rows, along_row), x.dtype());
  return b.select(per_pixel(b.equal(projection, b.like(projection, 0))), fill, warped);
}

constexpr auto rules = std::to_array<Rule>({
    {"ImageProjectiveTransformV2", projective_transform},
    {"ImageProjectiveTransformV3", projective_transform},
});

}  // namespace

std::span<const Rule> warp_rules() { return rules; }

}  // namespace stoker::tf
