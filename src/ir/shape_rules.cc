#include "ir/shape_rules.h"

#include <map>
#include <utility>

#include "base/dtype.h"
#include "ir/axes.h"

namespace stoker {
namespace {

bool is_ascending_below(const Axes& axes, int rank) {
  return std::ranges::adjacent_find(axes, std::greater_equal{}) == axes.end() &&
         (axes.empty() || (axes.front() >= 0 && axes.back() < rank));
}

bool takes(OpKind kind, DType dtype) {
  if (kind == OpKind::logical_not || kind == OpKind::logical_and || kind == OpKind::logical_or) {
    return dtype == DType::boolean;
  }
  if (kind == OpKind::cast || kind == OpKind::select || kind == OpKind::equal || kind == OpKind::not_equal) {
    return kind == OpKind::select || !is_host_only(dtype);
  }
  const bool floats_only = (kind >= OpKind::floor && kind <= OpKind::gelu_tanh) || kind == OpKind::atan2;
  return is_float(dtype) || (is_integer(dtype) && !floats_only);
}

class Rules {
 public:
  Rules(OpKind kind, const Attributes& attributes, const Values& inputs, const Type& given)
      : kind_(kind), attributes_(attributes), inputs_(inputs), given_(given) {}

  Inference run() && {
    Type type = result_type();
    return {std::move(type), std::move(assumptions_)};
  }

 private:
  Type result_type() {
    if (is_elementwise(kind_)) return elementwise();
    switch (kind_) {
      case OpKind::constant: return {get<Tensor>().dtype(), to_shape(get<Tensor>().shape())};
      case OpKind::sizes: return sizes();
      case OpKind::iota: return iota();
      case OpKind::broadcast: return {input(0).dtype(), broadcast()};
      case OpKind::reshape: return {input(0).dtype(), reshape()};
      case OpKind::transpose: return {input(0).dtype(), transpose()};
      case OpKind::slice: return {input(0).dtype(), slice()};
      case OpKind::pad: return {common_dtype(), pad()};
      case OpKind::concat: return {common_dtype(), concat()};
      case OpKind::gather: return {input(0).dtype(), gather()};
      case OpKind::reduce: return {input(0).dtype(), reduce()};
      case OpKind::dot: return {numeric_dtype(), dot()};
      case OpKind::conv: return {numeric_dtype(), conv()};
      case OpKind::pool: return {numeric_dtype(), pool()};
      case OpKind::recurrence: return recurrence();
      case OpKind::dense: return {numeric_dtype(), dense()};
      case OpKind::conv_transpose: return {numeric_dtype(), conv_transpose()};
      case OpKind::quantize: return on_grid(input(0).dtype(), given_.dtype, given_.dtype);
      case OpKind::dequantize: return on_grid(DType::float32, input(0).dtype(), DType::float32);
      case OpKind::update: return update();
      case OpKind::softmax: return normalized(get<Axis>().index);
      case OpKind::layer_norm: return normalized(input(0).rank() - get<Normalization>().rank);
      default: return {input(0).dtype(), attention()};
    }
  }

  template <class T>
  const T& get() const {
    const T* held = std::get_if<T>(&attributes_);
    if (held == nullptr) fail(ErrorKind::internal, "{} has the wrong kind of attributes", name_of(kind_));
    return *held;
  }

  Value input(std::size_t index) const {
    require(index < inputs_.size(), "more operands");
    return inputs_[index];
  }

  void require(bool condition, std::string_view what) const {
    if (condition) return;
    const std::string attributes = to_string(attributes_);
    fail(ErrorKind::model, "{}{} of {} needs {}", name_of(kind_), attributes.empty() ? "" : text(" ({})", attributes),
         join(inputs_, " and ", [](Value x) { return x.type().to_string(); }), what);
  }

  void equal(const Dim& a, const Dim& b) {
    if (a != b) assumptions_.push_back({a, Assumption::Relation::equal, b});
  }
  void at_most(const Dim& a, const Dim& b) { assumptions_.push_back({a, Assumption::Relation::at_most, b}); }

  void equal_shapes(const Shape& a, const Shape& b) {
    require(a.size() == b.size(), "operands of matching rank");
    for (std::size_t i = 0; i < a.size(); ++i) equal(a[i], b[i]);
  }

  const Shape& given_shape() {
    for (const Dim& dim : given_.shape) at_most(0, dim);
    return given_.shape;
  }

  DType common_dtype(std::size_t first = 0) const {
    for (std::size_t i = first; i < inputs_.size(); ++i) {
      require(inputs_[i].dtype() == inputs_[first].dtype(), "operands of one dtype");
    }
    return input(first).dtype();
  }

  DType numeric_dtype() const {
    const DType dtype = common_dtype();
    require(is_float(dtype) || is_integer(dtype), "numbers");
    return dtype;
  }

  Type elementwise() {
    const bool selects = kind_ == OpKind::select;
    const std::size_t arity = is_unary(kind_) ? 1 : 2 + static_cast<std::size_t>(selects);
    require(inputs_.size() == arity, "another number of operands");
    require(!selects || input(0).dtype() == DType::boolean, "a condition of bools");
    const DType dtype = common_dtype(selects ? 1 : 0);
    if (!takes(kind_, dtype)) fail(ErrorKind::unsupported, "{} is not supported for {}", name_of(kind_), dtype);
    for (const Value operand : inputs_) equal_shapes(operand.shape(), input(0).shape());
    if (kind_ != OpKind::cast) return {is_comparison(kind_) ? DType::boolean : dtype, input(0).shape()};
    require(!is_host_only(given_.dtype), "a real result");
    return {given_.dtype, input(0).shape()};
  }

  Type sizes() const {
    require(is_integer(given_.dtype) && product(given_.shape) == std::ssize(get<Shape>()), "one integer per element");
    return given_;
  }

  Type iota() {
    require(is_ascending_below({get<Axis>().index}, static_cast<int>(given_.shape.size())), "an axis in range");
    return {given_.dtype, given_shape()};
  }

  Shape broadcast() {
    const Axes& axes = get<Axes>();
    require(axes.size() == input(0).rank() && is_ascending_below(axes, static_cast<int>(given_.shape.size())),
            "an ascending axis for each of the operand's");
    for (int axis = 0; axis < input(0).rank(); ++axis) {
      if (input(0).dim(axis) != 1) equal(input(0).dim(axis), given_.shape[axes[axis]]);
    }
    return given_shape();
  }

  Shape reshape() {
    const Dim surplus = product(input(0).shape()) - product(given_.shape);
    require(surplus == 0 || !surplus.is_static(), text("as many elements as {} has", to_string(given_.shape)));
    equal(product(input(0).shape()), product(given_.shape));
    return given_shape();
  }

  Shape transpose() const {
    require(std::ranges::is_permutation(get<Axes>(), axis_range(0, input(0).rank())), "a permutation of its axes");
    return pick(input(0).shape(), get<Axes>());
  }

  Shape slice() {
    const auto& [starts, steps] = get<Slice>();
    const int rank = input(0).rank();
    require(starts.size() == rank && steps.size() == rank && given_.shape.size() == rank && !contains(steps, 0),
            "a start, an extent and a nonzero step for each axis");
    for (int axis = 0; axis < rank; ++axis) {
      if (given_.shape[axis] == 0) continue;
      const Dim last = starts[axis] + (given_.shape[axis] - 1) * steps[axis];
      at_most(0, steps[axis] > 0 ? starts[axis] : last);
      at_most((steps[axis] > 0 ? last : starts[axis]) + 1, input(0).dim(axis));
    }
    return given_shape();
  }

  void check_padding(const Padding& padding, std::size_t rank) {
    require(padding.low.size() == rank && padding.high.size() == rank, "padding for each axis");
    for (const Dim& amount : joined(padding.low, padding.high)) at_most(0, amount);
  }

  Shape pad() {
    Shape shape = input(0).shape();
    const auto& padding = get<Padding>();
    require(input(1).rank() == 0, "a scalar to fill with");
    check_padding(padding, shape.size());
    for (std::size_t axis = 0; axis < shape.size(); ++axis) shape[axis] += padding.low[axis] + padding.high[axis];
    return shape;
  }

  Shape concat() {
    Shape shape = input(0).shape();
    const int axis = get<Axis>().index;
    require(is_ascending_below({axis}, input(0).rank()), "an axis in range");
    const Axes others = other_axes({axis}, input(0).rank());
    for (const Value operand : part(inputs_, 1)) {
      require(operand.rank() == input(0).rank(), "operands of one rank");
      equal_shapes(pick(operand.shape(), others), pick(shape, others));
      shape[axis] += operand.dim(axis);
    }
    return shape;
  }

  Shape gather() {
    const auto [axis, batch_rank] = get<Gather>();
    const Shape& data = input(0).shape();
    const Shape& indices = input(1).shape();
    require(is_integer(input(1).dtype()), "integer indices");
    require(batch_rank >= 0 && batch_rank <= axis && axis < data.size() && batch_rank <= indices.size(),
            "an axis in range that follows the batch axes");
    equal_shapes(part(data, 0, batch_rank), part(indices, 0, batch_rank));
    return joined(joined(part(data, 0, axis), part(indices, batch_rank)), part(data, axis + 1));
  }

  Shape reduce() const {
    const auto& [reducer, axes] = get<Reduce>();
    const DType dtype = input(0).dtype();
    require(is_ascending_below(axes, input(0).rank()), "axes in range");
    const bool logical = reducer == Reducer::all || reducer == Reducer::any;
    require(logical ? dtype == DType::boolean : is_float(dtype) || is_integer(dtype), logical ? "bools" : "numbers");
    return pick(input(0).shape(), other_axes(axes, input(0).rank()));
  }

  // Checks one product's labels against the sizes seen so far, and returns the result's shape.
  Shape contract(const Dot& labels, const Shape& lhs, const Shape& rhs) {
    require(labels.lhs.size() == lhs.size() && labels.rhs.size() == rhs.size(), "a label for each axis");
    const std::string all = labels.lhs + labels.rhs + labels.result;
    for (const std::string* operand : {&labels.lhs, &labels.rhs, &labels.result}) {
      for (const char label : *operand) {
        require(std::ranges::count(*operand, label) == 1 && std::ranges::count(all, label) >= 2,
                "each label once in at least two places");
      }
    }
    std::map<char, Dim> extents;
    const Shape dims = joined(lhs, rhs);
    for (std::size_t i = 0; i < dims.size(); ++i) equal(extents.emplace(all[i], dims[i]).first->second, dims[i]);
    Shape shape;
    for (const char label : labels.result) shape.push_back(extents.at(label));
    return shape;
  }

  Shape dot() { return contract(get<Dot>(), input(0).shape(), input(1).shape()); }

  Shape slide(const Shape& image, const Shape& sizes, const Window& window) {
    const std::size_t rank = sizes.size();
    const auto positive = [](int64_t value) { return value > 0; };
    require(rank > 0 && image.size() == rank + 2 && window.strides.size() == rank && window.dilations.size() == rank,
            "a stride and a dilation for each spatial axis");
    require(std::ranges::all_of(joined(window.strides, window.dilations), positive), "positive strides and dilations");
    check_padding(window.padding, rank);
    Shape shape = image;
    for (int axis = 0; axis < rank; ++axis) {
      shape[axis + 1] = window_count(image[axis + 1], sizes[axis], window, axis);
      at_most(1, sizes[axis]);
      at_most(0, shape[axis + 1]);
    }
    return shape;
  }

  void check_bias(const Dim& width) {
    if (inputs_.size() > 2) equal_shapes(input(2).shape(), {width});
  }

  Shape conv() {
    const Value filter = input(1);
    require(filter.rank() > 2 && filter.rank() == input(0).rank(), "a filter of the input's rank");
    if (!is_static(filter.shape())) fail(ErrorKind::unsupported, "a filter of changing shape, {}", filter.type());
    const Dim& channels = input(0).dim(-1);
    const int64_t per_group = filter.dim(-2).value();
    const int64_t groups = channels.is_static() && per_group > 0 ? channels.value() / per_group : 1;
    require(groups > 0 && filter.dim(-1).value() % groups == 0, "channels that split evenly into groups");
    equal(channels, groups * per_group);
    check_bias(filter.dim(-1));
    Shape shape = slide(input(0).shape(), part(filter.shape(), 0, -2), get<Window>());
    shape.back() = filter.dim(-1);
    return shape;
  }

  Shape pool() { return slide(input(0).shape(), to_shape(get<Pool>().sizes), get<Pool>().window); }

  Type recurrence() {
    const auto& [cell, sequence_count] = get<Recurrence>();
    const std::size_t parts = cell ? cell->outputs().size() : 0;
    require(parts > 0 && cell->inputs().size() == parts + inputs_.size() - 1 && given_.shape.size() == 3,
            "a cell that fits its operands");
    require(input(0).dtype() == DType::float32, "a state of float32");
    Dim width = 0;
    for (const Port& next : cell->outputs()) width += next.value.dim(1);
    equal_shapes(input(0).shape(), {cell->outputs()[0].value.dim(0), width});
    for (int i = 1; i < inputs_.size(); ++i) {
      const Shape& own = cell->inputs()[parts + i - 1].value.shape();
      equal_shapes(input(i).shape(), i <= sequence_count ? joined(Shape{given_.shape[0] - 1}, own) : own);
    }
    return {DType::float32, joined(Shape{given_.shape[0]}, input(0).shape())};
  }

  Shape dense() {
    require(input(0).rank() > 0 && input(1).rank() == 2, "a matrix of weights");
    equal(input(0).dim(-1), input(1).dim(0));
    check_bias(input(1).dim(1));
    return joined(part(input(0).shape(), 0, -1), {input(1).dim(1)});
  }

  Shape conv_transpose() {
    const Value filter = input(1);
    require(filter.rank() > 2 && is_static(filter.shape()), "a filter of fixed shape");
    Shape reversed = slide(given_.shape, part(filter.shape(), 0, -2), get<Window>());
    reversed.back() = filter.dim(-1);
    equal_shapes(reversed, input(0).shape());
    check_bias(filter.dim(-2));
    return given_shape();
  }

  Type on_grid(DType real, DType stored, DType result) const {
    const auto& [scales, zero_points, axis] = get<Grid>().quantization;
    const bool fits =
        scales.size() == 1 || (is_ascending_below({axis}, input(0).rank()) && input(0).dim(axis) == std::ssize(scales));
    require(is_float(real) && is_integer(stored), "floats on one side and integers on the other");
    require(fits && scales.size() == zero_points.size(),
            "one scale and zero point, or one for each index along an axis");
    return {result, input(0).shape()};
  }

  Type update() {
    require(is_integer(input(1).dtype()) && input(1).rank() == 0 && input(0).rank() > 0, "an array and one integer");
    require(input(0).dtype() == input(2).dtype(), "a row of the array's dtype");
    equal_shapes(part(input(0).shape(), 1), input(2).shape());
    return input(0).type();
  }

  Type normalized(int first_axis) const {
    require(is_float(input(0).dtype()) && is_ascending_below({first_axis}, input(0).rank()), "floats and an axis");
    return input(0).type();
  }

  Shape attention() {
    const auto& form = get<Attention>();
    require(inputs_.size() == 3 + int{form.biased} + int{form.masked}, "another number of operands");
    const Shape scores = contract({form.query, form.key, form.scores}, input(0).shape(), input(1).shape());
    for (const Value operand : part(inputs_, 3)) equal_shapes(operand.shape(), scores);
    return contract({form.scores, form.value, form.result}, scores, input(2).shape());
  }

  OpKind kind_;
  const Attributes& attributes_;
  const Values& inputs_;
  const Type& given_;
  std::vector<Assumption> assumptions_;
};

}  // namespace

Inference infer(OpKind kind, const Attributes& attributes, const Values& inputs, const Type& given) {
  return Rules(kind, attributes, inputs, given).run();
}

Dim window_count(const Dim& extent, const Dim& size, const Window& window, int axis) {
  const Dim padded = extent + window.padding.low[axis] + window.padding.high[axis];
  const Dim room = padded - (size - 1) * window.dilations[axis] - 1;
  // TensorFlow rounds toward zero, so a window that is only a little too large gives an empty result and no error.
  if (room.is_static()) return (room.value() + window.strides[axis]) / window.strides[axis];
  return floor_div(room, window.strides[axis]) + 1;
}

}  // namespace stoker
