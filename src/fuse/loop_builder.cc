#include "fuse/loop_builder.h"

#include "base/convert.h"
#include "ir/axes.h"
#include "ir/elementwise.h"

namespace stoker {
namespace {

using Code = Instruction::Code;

DType register_dtype(DType dtype) { return is_short_float(dtype) ? DType::float32 : dtype; }

bool has_place(const Instruction& instruction) {
  return instruction.code == Code::index || instruction.code == Code::load || instruction.code == Code::store;
}

void drop_unused(Loop& loop) {
  std::vector<bool> used(loop.code.size());
  for (std::size_t r = loop.code.size(); r-- > 0;) {
    if (loop.code[r].code == Code::store || loop.code[r].code == Code::check) used[r] = true;
    if (!used[r]) continue;
    for (const Register read : loop.code[r].reads()) used[read] = true;
  }
  std::vector<Register> renamed(loop.code.size());
  std::vector<Instruction> code;
  for (std::size_t r = 0; r < loop.code.size(); ++r) {
    if (!used[r]) continue;
    renamed[r] = static_cast<Register>(code.size());
    Instruction& kept = code.emplace_back(std::move(loop.code[r]));
    for (Register& operand : kept.operands) operand = renamed[operand];
    if (kept.shift != no_register) kept.shift = renamed[kept.shift];
    if (kept.guard != no_register) kept.guard = renamed[kept.guard];
  }
  loop.code = std::move(code);
}

void drop_axis(Loop& loop, int axis) {
  if (axis >= loop.first_row_axis()) --loop.row_rank;
  loop.extents.erase(loop.extents.begin() + axis);
  for (Instruction& instruction : loop.code) {
    if (has_place(instruction)) instruction.place.strides.erase(instruction.place.strides.begin() + axis);
  }
}

}  // namespace

Register LoopBuilder::add(Instruction instruction) {
  const std::string key =
      text("{} {} {} {} {} {} {} {} {} {} {}", static_cast<int>(instruction.code), instruction.dtype,
           name_of(instruction.op), join(instruction.operands), instruction.positional, instruction.buffer,
           instruction.place.offset, to_string(instruction.place.strides), instruction.shift, instruction.guard,
           to_string(instruction.value));
  const auto [entry, is_new] = written_.try_emplace(key, loop_.code.size());
  if (is_new) loop_.code.push_back(std::move(instruction));
  return entry->second;
}

Register LoopBuilder::constant(const Tensor& scalar) {
  const DType dtype = register_dtype(scalar.dtype());
  return add({.code = Code::constant, .dtype = dtype, .value = scalar.reshaped({}).cast(dtype)});
}

Register LoopBuilder::number(DType dtype, double value) { return constant(make_scalar(dtype, value)); }

Register LoopBuilder::head(int64_t gate) { return add({.code = Code::head, .place = {gate}}); }

void LoopBuilder::consider_split(const Dim::Atom& division) {
  const Shape strides = decompose(division.left, loop_.rank()).affine.strides;
  for (int axis = 0; axis < loop_.rank() && !wanted_split_; ++axis) {
    const std::optional<Dim> divisor = exact_div(division.right, strides[axis]);
    if (!divisor || *divisor == 1 || !divisor->is_known_nonnegative()) continue;
    if (exact_div(loop_.extents[axis], *divisor).value_or(1) != 1) wanted_split_ = {axis, *divisor};
  }
}

Register LoopBuilder::position_of_atom(const Dim::AtomPtr& atom) {
  using Kind = Dim::Atom::Kind;
  const Dim whole(Dim::Term{1, {atom}});
  if (atom->kind == Kind::index && atom->spelling.starts_with('r')) return std::stoi(atom->spelling.substr(1));
  if (atom->kind == Kind::index || !depends_on_position(whole)) return position(whole);
  const std::vector<Register> operands{position(atom->left), position(atom->right)};
  if (atom->kind != Kind::floor_div) return apply(atom->kind == Kind::min ? OpKind::min : OpKind::max, operands);
  consider_split(*atom);
  return apply(atom->left.is_known_nonnegative() ? OpKind::div : OpKind::floor_div, operands);
}

Register LoopBuilder::position_of_rest(const Dim& rest) {
  Register sum = no_register;
  for (const Dim::Term& term : rest.terms()) {
    Register value = term.coefficient == 1 ? no_register : position(term.coefficient);
    for (const Dim::AtomPtr& atom : term.factors) {
      const Register factor = position_of_atom(atom);
      value = value == no_register ? factor : apply(OpKind::mul, {factor, value});
    }
    sum = sum == no_register ? value : apply(OpKind::add, {sum, value});
  }
  return sum;
}

Register LoopBuilder::position(const Dim& expression) {
  auto [affine, rest] = decompose(expression, loop_.rank());
  const Register plain =
      add({.code = Code::index, .dtype = DType::int64, .positional = true, .place = std::move(affine)});
  return rest == 0 ? plain : apply(OpKind::add, {position_of_rest(rest), plain});
}

Dim LoopBuilder::as_index(Register r, const Dim& extent) {
  const Register narrowed =
      add({.code = Code::apply, .dtype = DType::int64, .operands = {r}, .op = OpKind::cast, .positional = true});
  return Dim::index(text("r{}", narrowed), extent);
}

Register LoopBuilder::load(BufferId buffer, DType dtype, const Dim& offset, Register guard) {
  auto [affine, rest] = decompose(offset, loop_.rank());
  return add({.code = Code::load,
              .dtype = register_dtype(dtype),
              .buffer = buffer,
              .place = std::move(affine),
              .shift = position_of_rest(rest),
              .guard = guard});
}

Register LoopBuilder::apply(OpKind op, std::vector<Register> operands) {
  const DType dtype = is_comparison(op) ? DType::boolean : dtype_of(operands.back());
  const bool positional = dtype != DType::boolean && std::ranges::all_of(operands, [&](Register r) {
                            return loop_.code[r].positional || dtype_of(r) == DType::boolean;
                          });
  return add(
      {.code = Code::apply, .dtype = dtype, .operands = std::move(operands), .op = op, .positional = positional});
}

Register LoopBuilder::cast(Register x, DType dtype) {
  if (dtype_of(x) == dtype && !loop_.code[x].positional) return x;
  const Register converted = add({.code = Code::apply, .dtype = dtype, .operands = {x}, .op = OpKind::cast});
  return is_short_float(dtype) ? cast(converted, DType::float32) : converted;
}

Register LoopBuilder::reduce(Reducer reducer, Register x, DType dtype) {
  return add({.code = Code::reduce,
              .dtype = dtype_of(x),
              .operands = {x},
              .op = combiner_of(reducer),
              .value = identity_of(reducer, dtype).cast(dtype_of(x))});
}

Register LoopBuilder::both(Register guard, Register condition) {
  return guard == no_register ? condition : apply(OpKind::logical_and, {guard, condition});
}

Register LoopBuilder::within(Register guard, const Dim& index, const Dim& extent) {
  if (!index.is_known_nonnegative()) guard = both(guard, apply(OpKind::less_equal, {position(0), position(index)}));
  if ((extent - 1 - index).is_known_nonnegative()) return guard;
  return both(guard, apply(OpKind::less, {position(index), position(extent)}));
}

void LoopBuilder::check(Register guard, Register condition, Instruction::Fault fault) {
  if (guard != no_register) condition = apply(OpKind::logical_or, {apply(OpKind::logical_not, {guard}), condition});
  add({.code = Code::check, .dtype = DType::boolean, .operands = {condition}, .fault = fault});
}

void LoopBuilder::store(BufferId buffer, const Dim& offset, Register x) {
  auto [affine, rest] = decompose(offset, loop_.rank());
  if (rest != 0) fail(ErrorKind::internal, "a loop stores at {}, which is not a matter of strides", offset);
  add({.code = Code::store, .dtype = dtype_of(x), .operands = {x}, .buffer = buffer, .place = std::move(affine)});
}

Loop LoopBuilder::finish() && { return tidy(std::move(loop_)); }

Loop tidy(Loop loop) {
  drop_unused(loop);
  for (int axis = loop.rank() - 1; axis >= 0; --axis) {
    if (loop.extents[axis] == 1) drop_axis(loop, axis);
  }
  for (int inner = loop.rank() - 1; inner > 0; --inner) {
    const auto walks_as_one = [&](const Instruction& x) {
      return !has_place(x) || x.place.strides[inner - 1] == x.place.strides[inner] * loop.extents[inner];
    };
    if (inner == loop.first_row_axis() || !std::ranges::all_of(loop.code, walks_as_one)) continue;
    loop.extents[inner] *= loop.extents[inner - 1];
    drop_axis(loop, inner - 1);
  }
  return loop;
}

}  // namespace stoker
