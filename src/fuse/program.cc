#include "fuse/program.h"

#include <array>

#include "base/text.h"
#include "ir/axes.h"

namespace stoker {
namespace {

using Code = Instruction::Code;

std::string show(const Affine& place) { return text("{}+{}", place.offset, to_string(place.strides)); }

std::string show(const View& view) { return text("b{}{} at {}", view.buffer, to_string(view.shape), show(view.place)); }

std::string show(const Instruction& instruction) {
  const std::string operands = join(instruction.operands, ", ", [](Register r) { return text("r{}", r); });
  switch (instruction.code) {
    case Code::constant: return text("constant {}", to_string(instruction.value));
    case Code::index: return text("index {}", show(instruction.place));
    case Code::head: return instruction.place.offset == 0 ? "head" : text("head {}", instruction.place.offset);
    case Code::apply: return text("{} {}", name_of(instruction.op), operands);
    case Code::reduce: return text("reduce {} {}", name_of(instruction.op), operands);
    case Code::check: return text("check {}", operands);
    case Code::store: return text("store {} in b{} at {}", operands, instruction.buffer, show(instruction.place));
    case Code::load: break;
  }
  return text("load b{} at {}{}{}", instruction.buffer, show(instruction.place),
              instruction.shift == no_register ? "" : text("+r{}", instruction.shift),
              instruction.guard == no_register ? "" : text(" if r{}", instruction.guard));
}

std::string show(const Head& head) {
  constexpr std::array names{"loop", "product", "convolution", "pooling", "attention", "recurrent"};
  std::string line = names.at(head.index());
  if (const auto* convolution = std::get_if<Convolution>(&head)) line += " " + to_string(convolution->window);
  if (const auto* pooling = std::get_if<Pooling>(&head)) line += " " + to_string(pooling->pool);
  if (const auto* layer = std::get_if<Recurrent>(&head)) {
    line += text(" for {} steps", layer->steps);
    for (const auto& [buffer, whole, stride] : layer->windows)
      line += text("\n  b{} moves through b{} by {}", buffer, whole, stride);
  }
  for (const View& view : operands_of(head)) line += "\n  " + show(view);
  return line;
}

}  // namespace

std::vector<Register> Instruction::reads() const {
  return filtered(joined(operands, {shift, guard}), [](Register r) { return r != no_register; });
}

std::vector<View> operands_of(const Head& head) {
  if (const auto* product = std::get_if<Product>(&head)) return {product->lhs, product->rhs};
  if (const auto* convolution = std::get_if<Convolution>(&head)) return {convolution->input, convolution->filter};
  if (const auto* pooling = std::get_if<Pooling>(&head)) return {pooling->input};
  if (const auto* layer = std::get_if<Recurrent>(&head)) {
    std::vector<View> views;
    for (const std::optional<Product>& product : layer->products) {
      if (product) views = joined(std::move(views), {product->lhs, product->rhs});
    }
    return views;
  }
  const auto* attention = std::get_if<FusedAttention>(&head);
  if (attention == nullptr) return {};
  std::vector<View> views{attention->query, attention->key, attention->value};
  if (attention->bias) views.push_back(*attention->bias);
  if (attention->mask) views.push_back(*attention->mask);
  return views;
}

Shape result_shape(const Head& head) {
  if (const auto* convolution = std::get_if<Convolution>(&head)) return convolution->result;
  if (const auto* pooling = std::get_if<Pooling>(&head)) return pooling->result;
  const std::vector<View> operands = operands_of(head);
  return joined(part(operands.at(0).shape, 0, -1),
                {operands[std::holds_alternative<Product>(head) ? 1 : 2].shape.back()});
}

std::vector<BufferId> buffers_of(const Kernel& kernel) {
  std::vector<BufferId> buffers;
  const auto add = [&](BufferId buffer) {
    if (buffer >= 0 && !contains(buffers, buffer)) buffers.push_back(buffer);
  };
  for (const View& view : operands_of(kernel.head)) add(view.buffer);
  for (const Loop& loop : kernel.loops) {
    for (const Instruction& instruction : loop.code) add(instruction.buffer);
  }
  if (const auto* product = std::get_if<Product>(&kernel.head); product != nullptr && product->prologue) {
    for (const Instruction& instruction : product->prologue->code) add(instruction.buffer);
  }
  if (const auto* layer = std::get_if<Recurrent>(&kernel.head)) {
    for (const Recurrent::Window& window : layer->windows) add(window.whole);
  }
  add(kernel.spill);
  return buffers;
}

std::string describe_faults(unsigned word) {
  const auto has = [&](Instruction::Fault fault) { return (word & static_cast<unsigned>(fault)) != 0; };
  if (has(Instruction::Fault::index_out_of_range)) return "an index is out of range for the array that it gathers from";
  return has(Instruction::Fault::division_by_zero) ? "an integer was divided by zero"
                                                   : "an integer was raised to a negative power";
}

std::string to_string(const Loop& loop) {
  std::string out = text("  over {}", to_string(part(loop.extents, 0, loop.first_row_axis())));
  out += loop.row_rank > 0 ? text(" rows of {}\n", to_string(part(loop.extents, loop.first_row_axis()))) : "\n";
  for (Register r = 0; r < loop.code.size(); ++r) {
    const bool has_result = loop.code[r].code != Code::store && loop.code[r].code != Code::check;
    out += has_result ? text("    r{} = {} : {}\n", r, show(loop.code[r]), loop.code[r].dtype)
                      : text("    {}\n", show(loop.code[r]));
  }
  return out;
}

std::string to_string(const Program& program) {
  constexpr std::array roles{"input", "output", "constant", "temporary", "window"};
  std::string out;
  for (BufferId id = 0; id < program.buffers.size(); ++id) {
    const Buffer& buffer = program.buffers[id];
    out += text("b{} = {} {}[{}]\n", id, roles.at(static_cast<int>(buffer.role)), buffer.dtype, buffer.size);
  }
  for (const Kernel& kernel : program.kernels) {
    out += show(kernel.head) + "\n";
    for (const Loop& loop : kernel.loops) out += to_string(loop);
  }
  return out;
}

}  // namespace stoker
