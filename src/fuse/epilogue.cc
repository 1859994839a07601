#include "fuse/epilogue.h"

#include "base/convert.h"
#include "fuse/loop_builder.h"
#include "ir/axes.h"

namespace stoker {

using Code = Instruction::Code;

Register head_register(const Loop& epilogue) {
  return static_cast<Register>(std::ranges::find(epilogue.code, Code::head, &Instruction::code) -
                               epilogue.code.begin());
}

std::optional<Register> only_reader(const Loop& loop, Register r) {
  std::vector<Register> readers;
  for (Register other = 0; other < loop.code.size(); ++other) {
    for (const Register read : loop.code[other].reads()) {
      if (read == r) readers.push_back(other);
    }
  }
  return readers.size() == 1 ? std::optional(readers[0]) : std::nullopt;
}

std::optional<View> view_of(const Loop& loop, const Instruction& access, const Shape& shape) {
  if (access.shift != no_register || access.guard != no_register) return {};
  const std::optional<Shape> strides = regroup(loop.extents, access.place.strides, shape);
  return strides ? std::optional<View>({access.buffer, shape, {access.place.offset, *strides}}) : std::nullopt;
}

namespace {

std::optional<Link> link_of(const Loop& loop, Register from, Register to, const Shape& shape) {
  const Instruction& step = loop.code[to];
  if (step.code != Code::apply || step.dtype != DType::float32 || step.op == OpKind::cast || step.op == OpKind::select)
    return {};
  if (is_unary(step.op)) return Link{step.op, {}, {}, to};
  const bool commutes =
      step.op == OpKind::add || step.op == OpKind::mul || step.op == OpKind::max || step.op == OpKind::min;
  if (step.operands[0] != from && !commutes) return {};
  const Instruction& other = loop.code[step.operands[step.operands[0] == from ? 1 : 0]];
  if (other.code == Code::constant) return Link{step.op, to_doubles(other.value)[0], {}, to};
  const std::optional<View> array = other.code == Code::load ? view_of(loop, other, shape) : std::nullopt;
  return array ? std::optional<Link>({step.op, {}, array, to}) : std::nullopt;
}

}  // namespace

Chain chain_of(const Loop& epilogue, const Shape& shape) {
  Chain chain;
  Register current = head_register(epilogue);
  while (const std::optional<Register> next = only_reader(epilogue, current)) {
    if (epilogue.code[*next].code == Code::store) chain.target = view_of(epilogue, epilogue.code[*next], shape);
    const std::optional<Link> link = link_of(epilogue, current, *next, shape);
    if (!link) break;
    chain.links.push_back(*link);
    current = *next;
  }
  return chain;
}

Loop remainder_of(const Kernel& kernel, const Chain& chain, std::size_t count) {
  return remainder_of(kernel, count == 0 ? head_register(kernel.loops.at(0)) : chain.links[count - 1].result);
}

Loop remainder_of(const Kernel& kernel, Register done) {
  Loop loop = kernel.loops.at(0);
  loop.code[done] = {.code = Code::load, .buffer = kernel.spill, .place = {0, dense_strides(loop.extents)}};
  loop.row_rank = 0;
  return tidy(std::move(loop));
}

bool is_per_column(const View& array) {
  const Shape& strides = array.place.strides;
  return (strides.back() == 1 || array.shape.back() == 1) && part(strides, 0, -1) == Shape(strides.size() - 1, 0);
}

bool is_bias(const Link& link, const std::vector<Buffer>& buffers) {
  return link.op == OpKind::add && link.array && is_per_column(*link.array) &&
         buffers[link.array->buffer].role == Buffer::Role::constant;
}

bool is_dense(const View& array) {
  const Shape dense = dense_strides(array.shape);
  for (std::size_t axis = 0; axis < dense.size(); ++axis) {
    if (array.shape[axis] != 1 && array.place.strides[axis] != dense[axis]) return false;
  }
  return true;
}

}  // namespace stoker
