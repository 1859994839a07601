#include "fuse/index.h"

#include "base/text.h"
#include "ir/axes.h"

namespace stoker {
namespace {

bool is_positional(const Dim::AtomPtr& atom) { return depends_on_position(Dim(Dim::Term{1, {atom}})); }

}  // namespace

Dim loop_index(int axis, const Dim& extent) { return Dim::index(text("i{}", axis), extent); }

Index loop_indices(const Shape& extents) {
  Index index;
  for (int axis = 0; axis < extents.size(); ++axis) index.push_back(loop_index(axis, extents[axis]));
  return index;
}

bool depends_on_position(const Dim& dim) {
  bool found = false;
  dim.for_each_atom([&](const Dim::Atom& atom) { found = found || atom.kind == Dim::Atom::Kind::index; });
  return found;
}

Dim linear(const Index& index, const Shape& shape) {
  Dim offset;
  for (std::size_t axis = 0; axis < shape.size(); ++axis) offset = offset * shape[axis] + index[axis];
  return offset;
}

// Runs of axes with equal products are mapped one at a time, so that an untouched axis keeps its plain index.
Index reshape_index(const Index& index, const Shape& from, const Shape& to) {
  Index result(to.size(), 0);
  int from_end = static_cast<int>(from.size());
  for (int to_end = static_cast<int>(to.size()); to_end > 0;) {
    int to_start = to_end;
    int from_start = -1;
    while (from_start < 0 && --to_start > 0) {
      const Dim wanted = product(part(to, to_start, to_end));
      for (from_start = from_end; from_start >= 0 && product(part(from, from_start, from_end)) != wanted;) --from_start;
    }
    from_start = std::max(from_start, 0);
    Dim offset = linear(part(index, from_start, from_end), part(from, from_start, from_end));
    for (int axis = to_end - 1; axis > to_start; --axis) {
      result[axis] = floor_mod(offset, to[axis]);
      offset = floor_div(offset, to[axis]);
    }
    result[to_start] = to[to_start] == 1 ? 0 : offset;
    to_end = to_start;
    from_end = from_start;
  }
  return result;
}

Index index_in_operand(const Op& view, const Index& index) {
  const Shape& operand = view.input(0).shape();
  if (view.kind() == OpKind::reshape) return reshape_index(index, view.result().shape(), operand);
  if (view.kind() == OpKind::transpose) return pick(index, inverse(view.get<Axes>()));
  Index result;
  for (std::size_t axis = 0; axis < operand.size(); ++axis) {
    if (view.kind() == OpKind::slice) {
      result.push_back(view.get<Slice>().starts[axis] + index[axis] * view.get<Slice>().steps[axis]);
    } else {
      result.push_back(operand[axis] == 1 ? 0 : index[view.get<Axes>()[axis]]);
    }
  }
  return result;
}

Decomposed decompose(const Dim& expression, int loop_rank) {
  Decomposed parts{{expression.constant_term(), Shape(loop_rank, 0)}};
  for (const Dim::Term& term : expression.terms()) {
    const std::vector<Dim::AtomPtr> positional = filtered(term.factors, is_positional);
    if (positional.empty()) {
      parts.affine.offset += Dim(term);
    } else if (positional.size() == 1 && positional[0]->spelling.starts_with('i')) {
      const Dim stride(Dim::Term{term.coefficient, filtered(term.factors, std::not_fn(is_positional))});
      parts.affine.strides.at(std::stoi(positional[0]->spelling.substr(1))) += stride;
    } else {
      parts.rest += Dim(term);
    }
  }
  return parts;
}

std::optional<Shape> regroup(const Shape& extents, const Shape& strides, const Shape& shape) {
  const Index index = reshape_index(loop_indices(shape), shape, extents);
  Dim offset;
  for (std::size_t axis = 0; axis < extents.size(); ++axis) offset += index[axis] * strides[axis];
  auto [affine, rest] = decompose(offset, static_cast<int>(shape.size()));
  return rest == 0 ? std::optional(std::move(affine.strides)) : std::nullopt;
}

}  // namespace stoker
