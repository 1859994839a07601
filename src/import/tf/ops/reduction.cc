#include <array>

#include "import/tf/rules.h"
#include "ir/elementwise.h"

namespace stoker::tf {
namespace {

template <Reducer reducer>
Value reduce(const Node& node, Builder& b) {
  const Value x = node.input(0);
  const Axes axes = node.axes(1, x.rank());
  const Value result = b.reduce(reducer, x, axes);
  if (!node.attr("keep_dims", false)) return result;
  Shape shape = x.shape();
  for (const int axis : axes) shape[axis] = 1;
  return b.reshape(result, shape);
}

// The first position that holds the extreme. A NaN is never the extreme, unless there is nothing else.
template <Reducer reducer>
Value position_of(const Node& node, Builder& b) {
  Value x = node.input(0);
  if (x.dtype() == DType::boolean) x = b.cast(x, DType::int32);
  const int axis = node.axis(1, x.rank());
  b.assume_at_most(1, x.dim(axis));
  if (is_float(x.dtype())) x = b.select(b.equal(x, x), x, b.constant(identity_of(reducer, x.dtype())));
  const Value is_extreme = b.equal(x, b.reduce_in_place(reducer, x, {axis}));
  const Value positions =
      b.select(is_extreme, b.iota(DType::int32, x.shape(), axis), b.size(DType::int32, x.dim(axis)));
  return b.cast(b.reduce(Reducer::min, positions, {axis}), node.dtype_attr("output_type", DType::int64));
}

Value l2_loss(const Node& node, Builder& b) {
  const Value x = node.input(0);
  return b.mul(b.reduce(Reducer::sum, b.mul(x, x), axis_range(0, x.rank())), b.like(x, 0.5));
}

constexpr auto rules = std::to_array<Rule>({
    {"All", reduce<Reducer::all>},
    {"Any", reduce<Reducer::any>},
    {"ArgMax", position_of<Reducer::max>},
    {"ArgMin", position_of<Reducer::min>},
    {"L2Loss", l2_loss},
    {"Max", reduce<Reducer::max>},
    {"Mean", reduce<Reducer::mean>},
    {"Min", reduce<Reducer::min>},
    {"Prod", reduce<Reducer::product>},
    {"Sum", reduce<Reducer::sum>},
});

}  // namespace

std::span<const Rule> reduction_rules() { return rules; }

}  // namespace stoker::tf
