#include "fuse/fuse.h"

#include <map>

#include "base/fail.h"
#include "fuse/heads.h"
#include "fuse/lower.h"
#include "fuse/nesting.h"
#include "fuse/recurrence.h"
#include "fuse/storage.h"
#include "ir/axes.h"
#include "ir/match.h"

namespace stoker {
namespace {

using Role = Buffer::Role;

// Keeps a kernel's source and its list of arguments short.
constexpr std::size_t most_loops_in_kernel = 64;

class Fuser {
 public:
  Fuser(const Graph& graph, const Traits& traits)
      : graph_(graph),
        traits_(traits),
        partition_(partition(graph, traits)),
        storage_(graph, traits, partition_),
        lowering_{&partition_, [this](Value value) { return buffer_of(value); }} {
    nest_values(graph, traits, storage_, partition_);
  }

  Program run() && {
    for (int port = 0; port < graph_.inputs().size(); ++port) {
      const Value value = graph_.inputs()[port].value;
      buffers_[value.id()] = add_buffer({Role::input, value.dtype(), product(value.shape()), port});
    }
    // An output that is an input, a constant or another output as well has to be copied.
    std::vector<std::pair<Value, BufferId>> copies;
    for (int port = 0; port < graph_.outputs().size(); ++port) {
      const Value value = graph_.outputs()[port].value;
      const BufferId buffer = add_buffer({Role::output, value.dtype(), product(value.shape()), port});
      if (constant_of(value) != nullptr || !buffers_.emplace(value.id(), buffer).second)
        copies.emplace_back(value, buffer);
    }
    for (const Op* op : graph_.ops()) {
      if (partition_[op->result()].stored && !partition_[op->result()].rides) add_kernels(op->result());
    }
    for (const auto& [value, buffer] : copies) {
      program_.kernels.push_back({{}, {lowering_.copy(value, axis_range(0, value.rank()), buffer)}, -1, "output"});
    }
    for (Kernel& kernel : program_.kernels) {
      for (Loop& loop : kernel.loops) simplify_level_moves(loop, program_.buffers);
    }
    return std::move(program_);
  }

 private:
  BufferId add_buffer(Buffer buffer) {
    program_.buffers.push_back(std::move(buffer));
    return static_cast<BufferId>(program_.buffers.size()) - 1;
  }

  BufferId buffer_of(Value value) {
    if (const std::optional<Partition::Nest>& nest = partition_[value].nest) return buffer_of(nest->whole);
    if (!buffers_.contains(value.id())) {
      const Tensor* constant = constant_of(value);
      buffers_[value.id()] =
          add_buffer(constant != nullptr ? Buffer{Role::constant, value.dtype(), constant->size(), -1, *constant}
                                         : Buffer{Role::temporary, storage_.of(value), product(value.shape())});
    }
    return buffers_[value.id()];
  }

  void add_kernels(Value root) {
    const Op* anchor = partition_[root].anchor;
    const std::vector<int>& filled = partition_[root].filled;
    if (anchor == nullptr) {
      if (filled.empty()) program_.kernels.push_back({{}, {lowering_.loop(root)}, -1, root.producer()->source()});
    } else if (anchor->kind() == OpKind::recurrence) {
      add_recurrence(*anchor);
    } else if (anchor->kind() != OpKind::concat) {
      add_head(root, *anchor);
    } else {
      std::size_t loops = 0;
      for (const int operand : other_axes(filled, static_cast<int>(anchor->inputs().size()))) {
        if (loops++ % most_loops_in_kernel == 0) program_.kernels.push_back({{}, {}, -1, anchor->source()});
        program_.kernels.back().loops.push_back(lowering_.concat_part(root, operand));
      }
    }
  }

  std::optional<View> in_place(Value value, std::optional<DType> dtype) {
    std::optional<View> view = lowering_.view(value);
    if (!view || !dtype || program_.buffers[view->buffer].dtype == *dtype) return view;
    if (program_.buffers[view->buffer].role != Role::constant) return {};
    const std::string key = text("b{} {}", view->buffer, *dtype);
    if (!converted_.contains(key)) {
      Buffer converted = program_.buffers[view->buffer];
      converted.dtype = *dtype;
      converted_[key] = add_buffer(converted);
    }
    view->buffer = converted_[key];
    return view;
  }

  View copied(Value value, const Axes& order, DType dtype, const std::string& source) {
    const std::string key = text("v{} {} {}", value.id(), dtype, join(order));
    if (!converted_.contains(key)) {
      converted_[key] = add_buffer({Role::temporary, dtype, product(value.shape())});
      program_.kernels.push_back({{}, {lowering_.copy(value, order, converted_[key])}, -1, source});
    }
    return {converted_[key], value.shape(), {0, pick(dense_strides(pick(value.shape(), order)), inverse(order))}};
  }

  void add_head(Value root, const Op& op) {
    const auto dtype_of = [&](Value operand) { return storage_.of_operand(op, operand != op.input(0)); };
    const OperandSource source{[&](Value value, bool any_dtype) {
                                 return in_place(value, any_dtype ? std::nullopt : std::optional(dtype_of(value)));
                               },
                               [&](Value value, const Axes& order, bool any_dtype) {
                                 return copied(value, order, any_dtype ? value.dtype() : dtype_of(value), op.source());
                               }};
    auto [head, order, column_rank] = lay_out_head(op, source);
    Loop epilogue = lowering_.epilogue(root, order, column_rank);
    const DType dtype = storage_.of_spill(op);
    BufferId spill = buffer_of(root);
    if (program_.buffers[spill].dtype != dtype || !std::ranges::is_sorted(order) || partition_[root].nest) {
      spill = add_buffer({Role::temporary, dtype, product(root.shape())});
    }
    program_.kernels.push_back({std::move(head), {std::move(epilogue)}, spill, op.source(), rounds_floats(op)});
  }

  bool rounds_floats(const Op& op) const { return traits_.rounds_floats && !op.origin().exact; }

  void add_recurrence(const Op& op) {
    const BufferId history = buffer_of(op.result());
    program_.kernels.push_back({{}, {lowering_.copy(op.input(0), {0, 1}, history)}, -1, op.source()});
    std::vector<View> operands;
    for (const Value x : part(op.inputs(), 1)) {
      const std::optional<View> view = in_place(x, {});
      operands.push_back(view ? *view : copied(x, axis_range(0, x.rank()), x.dtype(), op.source()));
    }
    const DType factors = traits_.narrows_activations && !op.origin().exact ? traits_.factors : DType::float32;
    program_.kernels.push_back(recurrent_kernel(op, operands, history, program_.buffers, factors));
    program_.kernels.back().rounds_floats = rounds_floats(op);
  }

  const Graph& graph_;
  const Traits& traits_;
  Partition partition_;
  const Storage storage_;
  const Lowering lowering_;
  Program program_;
  std::map<int, BufferId> buffers_;  // by the id of a value
  std::map<std::string, BufferId> converted_;
};

}  // namespace

bool Traits::keeps(const Op& op) const {
  return is_elementwise(op.kind()) ||
         ((op.kind() == OpKind::dense || op.kind() == OpKind::attention) && takes_as_head(op));
}

Program fuse(const Graph& graph, const Traits& traits) { return Fuser(graph, traits).run(); }

}  // namespace stoker
