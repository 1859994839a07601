#include "fuse/lower.h"

#include <map>

#include "base/dtype.h"
#include "fuse/loop_builder.h"
#include "ir/axes.h"
#include "ir/elementwise.h"
#include "ir/match.h"

namespace stoker {
namespace {

using Fault = Instruction::Fault;

// The positions that a kernel visits: those of `kept`, each with a row.
struct Domain {
  Shape kept;
  Shape row;
};

Dim offset_in(const Affine& place, const Index& index) {
  return std::inner_product(index.begin(), index.end(), place.strides.begin(), place.offset);
}

// Where a stored value has the element that comes at the same place in row-major order as `index` has in `shape`.
Dim offset_of(const Partition& partition, Value value, const Index& index, const Shape& shape) {
  const std::optional<Partition::Nest>& nest = partition[value].nest;
  if (!nest) return linear(index, shape);
  const auto& [offset, strides] = nest->place;
  return offset_in({offset, shape == value.shape() ? strides : regroup(value.shape(), strides, shape).value()}, index);
}

// Emits the instructions for one attempt at a loop.
class Emitter {
 public:
  Emitter(const Lowering& lowering, LoopBuilder& b, Index kept, Index row)
      : b(b), kept(std::move(kept)), row(std::move(row)), lowering_(lowering) {}

  // `root` is stored too, but this kernel is the one that computes it.
  Register compute_root(Value root, const Index& index) {
    root_ = root;
    return element(root, index, no_register);
  }

  // `guard` is false where `index` is outside the value, in padding or at a bad gathered index.
  Register element(Value value, const Index& index, Register guard) {
    const std::string key = text("{} {} {}", value.id(), to_string(index), guard);
    if (known_.contains(key)) return known_[key];
    if (const auto found = std::ranges::find(located, value, &Located::value); found != located.end()) {
      return known_[key] = b.load(found->view.buffer, value.dtype(), offset_in(found->view.place, index), guard);
    }
    return known_[key] = in_memory(value) ? load(value, index, guard) : compute(*value.producer(), index, guard);
  }

  LoopBuilder& b;
  const Index kept;
  const Index row;
  Domain domain;
  Index head_index;
  // For a cell.
  std::span<const Located> located;
  bool mixes_units = false;

 private:
  bool in_memory(Value value) const {
    const Tensor* constant = constant_of(value);
    return constant != nullptr ? constant->size() != 1 : value != root_ && lowering_.partition->is_stored(value);
  }

  Register load(Value value, const Index& index, Register guard) {
    return b.load(lowering_.buffer_of(value), value.dtype(),
                  offset_of(*lowering_.partition, value, index, value.shape()), guard);
  }

  Register compute(const Op& op, const Index& index, Register guard) {
    if (is_view(op.kind())) return element(op.input(0), index_in_operand(op, index), guard);
    if (is_elementwise(op.kind())) return elementwise(op, index, guard);
    if (root_ && &op == (*lowering_.partition)[root_].anchor) return with_bias(op, b.head(), head_index);
    switch (op.kind()) {
      case OpKind::constant: return b.constant(op.get<Tensor>());
      case OpKind::sizes: return sizes(op, index);
      case OpKind::iota: return b.cast(b.position(index[op.get<Axis>().index]), op.result().dtype());
      case OpKind::pad: return pad(op, index, guard);
      case OpKind::gather: return gather(op, index, guard);
      case OpKind::reduce: return reduce(op);
      case OpKind::dot: return dot(op);
      case OpKind::conv: return with_bias(op, conv(op), kept);
      case OpKind::pool: return pool(op);
      case OpKind::dense: return with_bias(op, gate(op, index), index);
      default: fail(ErrorKind::internal, "{} cannot be part of a loop", name_of(op.kind()));
    }
  }

  Register gate(const Op& dense, const Index& index) {
    const Dim& units = domain.row[0];
    const std::optional<Dim> number = exact_div(index[1] - row[0], units);
    const std::optional<Dim> count = exact_div(dense.result().dim(1), units);
    mixes_units = mixes_units || index[0] != kept[0] || !number || !number->is_static() || !count ||
                  count->value() > Recurrent::most_gates;
    return b.head(mixes_units ? 0 : number->value());
  }

  Register with_bias(const Op& op, Register x, const Index& index) {
    if (op.inputs().size() == head_operands(op).size()) return x;
    return b.apply(OpKind::add, {x, element(op.input(2), {index.back()}, no_register)});
  }

  Register elementwise(const Op& op, const Index& index, Register guard) {
    std::vector<Register> operands;
    for (const Value input : op.inputs()) operands.push_back(element(input, index, guard));
    const DType dtype = op.result().dtype();
    if (op.kind() == OpKind::cast) return b.cast(operands[0], dtype);
    const bool divides = op.kind() >= OpKind::div && op.kind() <= OpKind::floor_mod;
    if (is_integer(dtype) && (divides || op.kind() == OpKind::pow) && scalar_of(op.input(1)).value_or(0) <= 0) {
      const Register valid =
          b.apply(divides ? OpKind::not_equal : OpKind::less_equal, {b.number(dtype, 0), operands[1]});
      b.check(guard, valid, divides ? Fault::division_by_zero : Fault::negative_power);
      operands[1] = b.apply(OpKind::select, {valid, operands[1], b.number(dtype, 1)});
    }
    return b.apply(op.kind(), operands);
  }

  Register sizes(const Op& op, const Index& index) {
    const auto& elements = op.get<Shape>();
    Register chosen = b.position(elements[0]);
    for (int i = 1; i < elements.size(); ++i) {
      const Register here = b.apply(OpKind::equal, {b.position(linear(index, op.result().shape())), b.position(i)});
      chosen = b.apply(OpKind::select, {here, b.position(elements[i]), chosen});
    }
    return b.cast(chosen, op.result().dtype());
  }

  Register pad(const Op& op, Index index, Register guard) {
    const auto& [low, high] = op.get<Padding>();
    Register inside = guard;
    for (int axis = 0; axis < index.size(); ++axis) {
      index[axis] = index[axis] - low[axis];
      if (low[axis] != 0 || high[axis] != 0) inside = b.within(inside, index[axis], op.input(0).dim(axis));
    }
    return or_else(inside, element(op.input(0), index, inside), element(op.input(1), {}, guard));
  }

  Register or_else(Register guard, Register x, Register otherwise) {
    return guard == no_register ? x : b.apply(OpKind::select, {guard, x, otherwise});
  }

  Register gather(const Op& op, const Index& index, Register guard) {
    const auto [axis, batch_rank] = op.get<Gather>();
    const int end = axis + op.input(1).rank() - batch_rank;
    const Dim& choices = op.input(0).dim(axis);
    const Register choice =
        b.cast(element(op.input(1), joined(part(index, 0, batch_rank), part(index, axis, end)), guard), DType::int64);
    const Register valid = b.both(b.apply(OpKind::less_equal, {b.position(0), choice}),
                                  b.apply(OpKind::less, {choice, b.position(choices)}));
    b.check(guard, valid, Fault::index_out_of_range);
    const Dim chosen = b.as_index(b.apply(OpKind::select, {valid, choice, b.number(DType::int64, 0)}), choices);
    return element(op.input(0), joined(joined(part(index, 0, axis), {chosen}), part(index, end)), b.both(guard, valid));
  }

  // A mean of integers is summed in 64 bits, as TensorFlow's is.
  Register fold(Reducer reducer, Register x, Register count, DType dtype) {
    if (reducer != Reducer::mean) return b.reduce(reducer, x, dtype);
    const DType wide = is_integer(dtype) ? DType::int64 : b.dtype_of(x);
    if (is_integer(dtype)) count = b.apply(OpKind::max, {count, b.position(1)});
    const Register mean = b.apply(OpKind::div, {b.reduce(reducer, b.cast(x, wide), wide), b.cast(count, wide)});
    return b.cast(mean, b.dtype_of(x));
  }

  // The partition lets a reduction into a kernel only where it is needed at the kernel's own row.
  Register reduce(const Op& op) {
    const auto& [reducer, axes] = op.get<Reduce>();
    const Value x = op.input(0);
    const Index index = (*lowering_.partition)[root_].spans_rows
                            ? reshape_index(joined(kept, row), joined(domain.kept, domain.row), x.shape())
                            : pick(joined(kept, row), inverse(joined(other_axes(axes, x.rank()), axes)));
    return fold(reducer, element(x, index, no_register), b.position(product(domain.row)), x.dtype());
  }

  Register sum_of_products(const Op& op, const Index& lhs, Register guard, const Index& rhs) {
    const Register x = element(op.input(0), lhs, guard);
    const Register term = b.apply(OpKind::mul, {x, element(op.input(1), rhs, no_register)});
    return b.reduce(Reducer::sum, or_else(guard, term, b.number(op.result().dtype(), 0)), op.result().dtype());
  }

  Register dot(const Op& op) {
    const auto& [lhs, rhs, result] = op.get<Dot>();
    const std::string labels = result + filtered(lhs, [&](char label) { return !contains(result, label); });
    const Index index = joined(kept, row);
    return sum_of_products(op, pick(index, positions(labels, lhs)), no_register, pick(index, positions(labels, rhs)));
  }

  // The pixel under the current tap, and whether it is inside the image.
  std::pair<Index, Register> tap(const Op& op, const Window& window) {
    Index index = kept;
    Register inside = no_register;
    for (int axis = 0; axis < window.strides.size(); ++axis) {
      index[axis + 1] =
          kept[axis + 1] * window.strides[axis] + row[axis] * window.dilations[axis] - window.padding.low[axis];
      inside = b.within(inside, index[axis + 1], op.input(0).dim(axis + 1));
    }
    return {index, inside};
  }

  Register conv(const Op& op) {
    auto [index, inside] = tap(op, op.get<Window>());
    const Dim& depth = op.input(1).dim(-2);
    const Dim groups = op.input(0).dim(-1).is_static() ? floor_div(op.input(0).dim(-1), depth) : 1;
    index.back() = floor_div(kept.back(), floor_div(op.input(1).dim(-1), groups)) * depth + row.back();
    return sum_of_products(op, index, inside, joined(row, {kept.back()}));
  }

  Register pool(const Op& op) {
    const Reducer reducer = op.get<Pool>().reducer;
    const DType dtype = op.result().dtype();
    const auto [index, inside] = tap(op, op.get<Pool>().window);
    const Register x = or_else(inside, element(op.input(0), index, inside), b.constant(identity_of(reducer, dtype)));
    const Register count = inside == no_register ? b.position(product(domain.row))
                                                 : b.reduce(Reducer::sum, b.cast(inside, DType::int64), DType::int64);
    return fold(reducer, x, count, dtype);
  }

  const Lowering& lowering_;
  Value root_;
  std::map<std::string, Register> known_;
};

Domain domain_of(const Op& reduction) {
  const Value x = reduction.input(0);
  const Shape& kept = reduction.result().shape();
  switch (reduction.kind()) {
    case OpKind::reduce: return {kept, pick(x.shape(), reduction.get<Reduce>().axes)};
    case OpKind::pool: return {kept, to_shape(reduction.get<Pool>().sizes)};
    case OpKind::conv: return {kept, part(reduction.input(1).shape(), 0, -1)};
    default: break;
  }
  const auto& labels = reduction.get<Dot>();
  const Axes summed =
      filtered(axis_range(0, x.rank()), [&](int axis) { return !contains(labels.result, labels.lhs[axis]); });
  return {kept, pick(x.shape(), summed)};
}

// Where an index gets divided, as behind a reshape and a transpose, the loop is written again with that axis split.
Loop write_loop(const Lowering& lowering, const Domain& domain, const std::function<void(Emitter&)>& body) {
  constexpr int most_axes = 12;
  const int kept_rank = static_cast<int>(domain.kept.size());
  Shape extents = joined(domain.kept, domain.row);
  Axes owners = axis_range(0, static_cast<int>(extents.size()));  // the domain's axis that each is a piece of
  for (;;) {
    Index index(domain.kept.size() + domain.row.size(), 0);
    for (int axis = 0; axis < extents.size(); ++axis) {
      index[owners[axis]] = index[owners[axis]] * extents[axis] + loop_index(axis, extents[axis]);
    }
    LoopBuilder b(extents,
                  static_cast<int>(std::ranges::count_if(owners, [&](int owner) { return owner >= kept_rank; })));
    Emitter emitter(lowering, b, part(index, 0, kept_rank), part(index, kept_rank));
    emitter.domain = domain;
    body(emitter);
    const std::optional<LoopBuilder::Split> split = b.wanted_split();
    if (!split || extents.size() >= most_axes) return std::move(b).finish();
    extents.insert(extents.begin() + split->axis, floor_div(extents[split->axis], split->divisor));
    extents[split->axis + 1] = split->divisor;
    owners.insert(owners.begin() + split->axis, owners[split->axis]);
  }
}

// Computes the root at the same place in row-major order as `index` has in `shape`, and stores it.
void store_root(const Lowering& lowering, Emitter& e, Value root, const Index& index, const Shape& shape) {
  for (const Value value : {root, (*lowering.partition)[root].rider}) {
    if (!value) continue;
    e.b.store(lowering.buffer_of(value), offset_of(*lowering.partition, value, index, shape),
              e.compute_root(value, reshape_index(index, shape, root.shape())));
  }
}

}  // namespace

Loop Lowering::loop(Value root) const {
  const Partition::Root& kernel = (*partition)[root];
  const Domain domain = kernel.reduction != nullptr ? domain_of(*kernel.reduction) : Domain{root.shape()};
  return write_loop(*this, domain, [&](Emitter& e) {
    if (!kernel.spans_rows) return store_root(*this, e, root, e.kept, domain.kept);
    store_root(*this, e, root, joined(e.kept, e.row), joined(domain.kept, domain.row));
  });
}

Loop Lowering::concat_part(Value root, int operand) const {
  const Op& concat = *(*partition)[root].anchor;
  const int axis = concat.get<Axis>().index;
  return write_loop(*this, {concat.input(operand).shape()}, [&](Emitter& e) {
    Index target = e.kept;
    for (const Value before : part(concat.inputs(), 0, operand)) target[axis] += before.dim(axis);
    e.b.store(buffer_of(root), offset_of(*partition, root, target, concat.result().shape()),
              e.element(concat.input(operand), e.kept, no_register));
  });
}

Loop Lowering::epilogue(Value root, const Axes& order, int column_rank) const {
  const Shape& shape = (*partition)[root].anchor->result().shape();
  // A nest may scatter the columns, so the loop takes the root's own axes.
  if (const std::optional<int> rank =
          (*partition)[root].nest ? column_rank_of(root, (*partition)[root]) : std::nullopt) {
    return write_loop(*this, {part(root.shape(), 0, -*rank), part(root.shape(), -*rank)}, [&](Emitter& e) {
      e.head_index = reshape_index(joined(e.kept, e.row), root.shape(), shape);
      store_root(*this, e, root, joined(e.kept, e.row), root.shape());
    });
  }
  const int row_rank = static_cast<int>(order.size()) - column_rank;
  const Shape visited = pick(shape, order);
  return write_loop(*this, {part(visited, 0, row_rank), part(visited, row_rank)}, [&](Emitter& e) {
    e.head_index = pick(joined(e.kept, e.row), inverse(order));
    store_root(*this, e, root, e.head_index, shape);
  });
}

std::optional<Loop> Lowering::cell(const std::vector<Located>& known, const std::vector<Located>& roots) const {
  const Shape& shape = roots.at(0).value.shape();
  bool mixes_units = false;
  Loop loop = write_loop(*this, {{shape[0]}, {shape[1]}}, [&](Emitter& e) {
    const Index index = joined(e.kept, e.row);
    e.located = known;
    for (const auto& [value, view] : roots)
      e.b.store(view.buffer, offset_in(view.place, index), e.element(value, index, no_register));
    mixes_units = e.mixes_units;
  });
  return mixes_units ? std::nullopt : std::optional(std::move(loop));
}

Loop Lowering::copy(Value value, const Axes& order, BufferId target) const {
  const Shape shape = pick(value.shape(), order);
  return write_loop(*this, {shape}, [&](Emitter& e) {
    e.b.store(target, linear(e.kept, shape), e.element(value, pick(e.kept, inverse(order)), no_register));
  });
}

std::optional<View> Lowering::view(Value value) const {
  Index index = loop_indices(value.shape());
  Value base = value;
  for (; !partition->is_stored(base) && is_view(base.producer()->kind()); base = base.producer()->input(0)) {
    index = index_in_operand(*base.producer(), index);
  }
  auto [place, rest] = decompose(offset_of(*partition, base, index, base.shape()), value.rank());
  return rest == 0 ? std::optional<View>({buffer_of(base), value.shape(), std::move(place)}) : std::nullopt;
}

}  // namespace stoker
