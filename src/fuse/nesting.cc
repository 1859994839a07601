#include "fuse/nesting.h"

#include <ranges>

#include "fuse/index.h"
#include "ir/axes.h"
#include "ir/match.h"

namespace stoker {
namespace {

using Nest = Partition::Nest;

bool only_reorders(const Op& op) { return keeps_order(op) || op.kind() == OpKind::transpose; }

// Where the operand of a reshape or a transpose lies, if strides can say.
std::optional<Affine> before(const Op& view, const Affine& place) {
  if (view.kind() == OpKind::transpose) return Affine{place.offset, pick(place.strides, inverse(view.get<Axes>()))};
  const std::optional<Shape> strides = regroup(view.result().shape(), place.strides, view.input(0).shape());
  return strides ? std::optional<Affine>({place.offset, *strides}) : std::nullopt;
}

// Memory moves in sectors of 32 bytes, and kernels in vectors.
bool has_whole_sectors(const Shape& shape, const Affine& place, DType dtype) {
  const int64_t sector = 32 / static_cast<int64_t>(size_of(dtype));
  const auto is_whole = [&](const Dim& dim) { return dim.is_known_multiple_of(sector); };
  const Axes varying = varying_axes(shape);
  return !varying.empty() && place.strides[varying.back()] == 1 && is_whole(shape[varying.back()]) &&
         is_whole(place.offset) && std::ranges::all_of(pick(place.strides, part(varying, 0, -1)), is_whole);
}

class Nester {
 public:
  Nester(const Traits& traits, const Storage& storage, Partition& partition)
      : traits_(traits), storage_(storage), partition_(partition) {}

  // A root comes before its operands, which follow it into its own nest.
  void visit(Value root) {
    Partition::Root& kernel = partition_.roots[root.id()];
    if (!kernel.stored || kernel.rider || kernel.rides) return;
    Nest nest = kernel.nest.value_or(Nest{root, {0, dense_strides(root.shape())}});
    if (kernel.anchor == nullptr && only_reorders(*root.producer())) {
      const std::optional<Affine> place = before(*root.producer(), nest.place);
      if (place && take(root.producer()->input(0), *root.producer(), {nest.whole, *place})) kernel.filled = {0};
    }
    if (kernel.anchor == nullptr || kernel.anchor->kind() != OpKind::concat) return;
    const Op& concat = *kernel.anchor;
    const int axis = concat.get<Axis>().index;
    const Shape& shape = concat.result().shape();
    nest.place.strides = kernel.nest ? regroup(root.shape(), nest.place.strides, shape).value() : dense_strides(shape);
    for (int operand = 0; operand < concat.inputs().size(); ++operand) {
      if (take(concat.input(operand), concat, nest)) kernel.filled.push_back(operand);
      nest.place.offset += concat.input(operand).dim(axis) * nest.place.strides[axis];
    }
  }

 private:
  bool take(Value x, const Op& reader, const Nest& nest) {
    if (!partition_.is_stored(x)) {
      const Op& view = *x.producer();
      const std::optional<Affine> place =
          x.has_one_use() && only_reorders(view) ? before(view, nest.place) : std::nullopt;
      return place && take(view.input(0), view, {nest.whole, *place});
    }
    Partition::Root& kernel = partition_.roots[x.id()];
    const DType dtype = nest.whole.is_output() ? nest.whole.dtype() : storage_.of(nest.whole);
    const auto can_read = [&](const Op* other) { return other == &reader || reads_with_strides(*other); };
    if (x.producer() == nullptr || x.is_output() || kernel.nest || kernel.rides || storage_.of(x) != dtype ||
        !has_whole_sectors(x.shape(), nest.place, dtype) || !can_write(x, nest.place) ||
        !std::ranges::all_of(x.consumers(), can_read))
      return false;
    kernel.nest = nest;
    return true;
  }

  bool reads_with_strides(const Op& op) const {
    return is_elementwise(op.kind()) || op.kind() == OpKind::concat || op.kind() == OpKind::reduce ||
           (op.kind() == OpKind::pool && !is_head(op, traits_));
  }

  bool can_write(Value x, const Affine& place) const {
    const Partition::Root& kernel = partition_[x];
    const Op* shaper = kernel.anchor != nullptr ? kernel.anchor : kernel.reduction;
    if (shaper == nullptr) return true;
    if (shaper->kind() == OpKind::recurrence) return false;
    const Value visited = kernel.anchor == nullptr && kernel.spans_rows ? shaper->input(0) : shaper->result();
    return regroup(x.shape(), place.strides, visited.shape()) || column_rank_of(x, kernel);
  }

  const Traits& traits_;
  const Storage& storage_;
  Partition& partition_;
};

}  // namespace

void nest_values(const Graph& graph, const Traits& traits, const Storage& storage, Partition& partition) {
  Nester nester(traits, storage, partition);
  const std::vector<Op*> ops = graph.ops();
  for (const Op* op : std::views::reverse(ops)) nester.visit(op->result());
}

}  // namespace stoker
