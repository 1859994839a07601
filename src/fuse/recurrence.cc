// A cell runs in stages, one for each of its products. A stage stores what later ones read, and the parts of the next
// state that it completes.

#include "fuse/recurrence.h"

#include "base/convert.h"
#include "fuse/loop_builder.h"
#include "fuse/lower.h"
#include "ir/axes.h"
#include "ir/match.h"

namespace stoker {
namespace {

using Role = Buffer::Role;

class Stager {
 public:
  Stager(const Op& op, std::vector<Buffer>& buffers, DType factors)
      : op_(op),
        cell_(*op.get<Recurrence>().cell),
        buffers_(buffers),
        factors_(factors),
        rows_(op.result().dim(1)),
        levels_(cell_.value_limit()),
        nothing_stored_{std::vector<Partition::Root>(cell_.value_limit())},
        lowering_{&nothing_stored_, [this](Value constant) { return buffer_of(constant, constant.dtype()); }},
        head_{op.result().dim(0) - 1} {}

  Kernel run(const std::vector<View>& operands, BufferId history) && {
    place_ports(operands, history);
    std::vector<const Op*> products{nullptr};
    for (const Op* op : cell_.ops()) {
      int& level = levels_[op->result().id()];
      for (const Value input : op->inputs()) level = std::max(level, levels_[input.id()]);
      if (op->kind() != OpKind::dense) continue;
      level = static_cast<int>(products.size());
      products.push_back(op);
    }
    Dim widest = 1;
    for (int level = 0; level < products.size(); ++level) {
      add_stages(products[level], roots_at(level, level + 1 == products.size()));
      if (level > 0)
        widest = max(widest, max(products[level]->result().dim(1), head_.steps * products[level]->input(0).dim(1)));
    }
    const BufferId spill = add_buffer({Role::temporary, DType::float32, max(rows_, 1) * widest});
    return {std::move(head_), std::move(cells_), spill, op_.source()};
  }

 private:
  BufferId add_buffer(Buffer buffer) {
    buffers_.push_back(std::move(buffer));
    return static_cast<BufferId>(buffers_.size()) - 1;
  }

  BufferId buffer_of(Value constant, DType dtype) {
    const auto [entry, is_new] = constants_.try_emplace({constant.id(), dtype});
    if (is_new)
      entry->second = add_buffer({Role::constant, dtype, product(constant.shape()), -1, *constant_of(constant)});
    return entry->second;
  }

  BufferId window_on(BufferId whole, const Dim& stride) {
    const BufferId window = add_buffer({Role::window, buffers_[whole].dtype, buffers_[whole].size});
    head_.windows.push_back({window, whole, stride});
    return window;
  }

  void place_ports(const std::vector<View>& operands, BufferId history) {
    const Dim width = op_.result().dim(2);
    const BufferId state = window_on(history, rows_ * width);
    const std::size_t parts = cell_.outputs().size();
    Dim column = 0;
    for (std::size_t i = 0; i < parts; ++i) {
      const Value before = cell_.inputs()[i].value;
      placed_.push_back({before, {state, before.shape(), {column, {width, 1}}}});
      next_.push_back({cell_.outputs()[i].value, {state, before.shape(), {rows_ * width + column, {width, 1}}}});
      column += before.dim(1);
    }
    for (std::size_t i = 0; i < operands.size(); ++i) {
      const auto& [buffer, shape, place] = operands[i];
      const bool is_sequence = i < op_.get<Recurrence>().sequence_count;
      placed_.push_back({cell_.inputs()[parts + i].value, is_sequence ? View{window_on(buffer, place.strides[0]),
                                                                             part(shape, 1),
                                                                             {place.offset, part(place.strides, 1)}}
                                                                      : operands[i]});
    }
  }

  const View* place_of(Value x) const {
    const auto found = std::ranges::find(placed_, x, &Located::value);
    return found != placed_.end() ? &found->view : nullptr;
  }

  Located in_scratch(Value x) {
    return {x,
            {add_buffer({Role::temporary, x.dtype(), product(x.shape())}), x.shape(), {0, dense_strides(x.shape())}}};
  }

  // What depends on no product is computed again wherever it is needed, unless a product reads it.
  std::vector<Located> roots_at(int level, bool is_last) {
    std::vector<Located> roots = filtered(next_, [&](const Located& x) {
      return levels_[x.value.id()] == level ? level > 0 || is_last : levels_[x.value.id()] == 0 && is_last;
    });
    for (const Op* op : cell_.ops()) {
      const Value x = op->result();
      const auto needs_it_stored = [&](const Op* reader) {
        return level > 0 ? levels_[reader->result().id()] > level
                         : reader->kind() == OpKind::dense && reader->input(0) == x;
      };
      if (levels_[x.id()] == level && std::ranges::any_of(x.consumers(), needs_it_stored) &&
          std::ranges::count(roots, x, &Located::value) == 0)
        roots.push_back(in_scratch(x));
    }
    return roots;
  }

  // Where the roots are not made of the product's gates unit by unit, the product is stored as it is.
  void add_stages(const Op* dense, std::vector<Located> roots) {
    if (dense != nullptr && !add_stage(dense, roots)) {
      std::vector<Located> whole{in_scratch(dense->result())};
      add_stage(dense, whole);
    }
    while (!roots.empty()) add_stage(nullptr, roots);
  }

  // Takes the roots of one width off the list: all of them, if there is a product.
  bool add_stage(const Op* dense, std::vector<Located>& roots) {
    if (roots.empty()) return true;
    const auto has_first_width = [width = roots[0].value.dim(1)](const Located& x) { return x.value.dim(1) == width; };
    const std::vector<Located> own = filtered(roots, has_first_width);
    std::optional<Loop> loop =
        dense == nullptr || own.size() == roots.size() ? lowering_.cell(placed_, own) : std::nullopt;
    if (!loop) return false;
    cells_.push_back(std::move(*loop));
    head_.products.push_back(dense != nullptr ? std::optional(product_of(*dense)) : std::nullopt);
    placed_ = joined(std::move(placed_), own);
    std::erase_if(roots, has_first_width);
    return true;
  }

  Product product_of(const Op& dense) {
    const Value weights = dense.input(1);
    const bool fits = largest_magnitude(*constant_of(weights)) < largest_half;
    return {
        *place_of(dense.input(0)),
        {buffer_of(weights, fits ? factors_ : DType::float32), weights.shape(), {0, dense_strides(weights.shape())}}};
  }

  const Op& op_;
  const Graph& cell_;
  std::vector<Buffer>& buffers_;
  DType factors_;
  Dim rows_;
  std::vector<int> levels_;  // the number of the last product that a value depends on
  const Partition nothing_stored_;
  const Lowering lowering_;
  std::map<std::pair<int, DType>, BufferId> constants_;
  std::vector<Located> placed_;
  std::vector<Located> next_;
  Recurrent head_;
  std::vector<Loop> cells_;
};

}  // namespace

Kernel recurrent_kernel(const Op& op, const std::vector<View>& operands, BufferId history, std::vector<Buffer>& buffers,
                        DType factors) {
  return Stager(op, buffers, factors).run(operands, history);
}

std::vector<Kernel> kernels_of_step(const Kernel& recurrent) {
  std::vector<Kernel> kernels;
  for (std::size_t stage = 0; stage < recurrent.loops.size(); ++stage) {
    Loop cell = recurrent.loops[stage];
    if (const std::optional<Product>& sums = std::get<Recurrent>(recurrent.head).products[stage]) {
      const Shape shape = result_shape(*sums);
      LoopBuilder b(shape, 1);
      b.store(recurrent.spill, linear(loop_indices(shape), shape), b.head());
      kernels.push_back({*sums, {std::move(b).finish()}, recurrent.spill, recurrent.source});
      const Shape units = part(cell.extents, cell.first_row_axis());
      Shape strides = dense_strides(part(cell.extents, 0, cell.first_row_axis()));
      for (Dim& stride : strides) stride *= shape[1];
      for (Instruction& x : cell.code) {
        if (x.code != Instruction::Code::head) continue;
        x = {.code = Instruction::Code::load,
             .buffer = recurrent.spill,
             .place = {x.place.offset * product(units), joined(strides, dense_strides(units))}};
      }
    }
    cell.row_rank = 0;
    kernels.push_back({{}, {tidy(std::move(cell))}, -1, recurrent.source});
  }
  return kernels;
}

}  // namespace stoker
