#include "cuda/codegen/statements.h"

#include "base/dtype.h"
#include "fuse/schedule.h"
#include "ir/axes.h"
#include "ir/match.h"

namespace stoker::cuda {
namespace {

using Code = Instruction::Code;

int largest_divisor(const Dim& extent, int limit) {
  while (!extent.is_known_multiple_of(limit)) limit /= 2;
  return limit;
}

}  // namespace

Statements::Statements(Source& source, const Loop& loop, int lane_axis, int lanes, std::string prefix)
    : source_(&source),
      loop_(&loop),
      lane_axis_(lane_axis),
      lanes_(lanes),
      prefix_(std::move(prefix)),
      has_lanes_(varies_along(loop, lanes > 1 ? Axes{lane_axis} : Axes{})),
      kept_(loop.code.size()) {}

void Statements::keep_across_turns(std::vector<bool> registers, int turns) {
  kept_ = std::move(registers);
  turns_ = turns;
}

std::string Statements::name(Register r) const { return text("{}r{}{}", prefix_, r, kept_[r] ? "[turn]" : ""); }

std::string Statements::element(Register r) const { return name(r) + (has_lanes_[r] ? "[l]" : ""); }

std::string Statements::each_lane(Register r) const { return has_lanes_[r] ? text("EACH(l, {}) ", lanes_) : ""; }

std::string Statements::type_of(Register r) const {
  const Instruction& instruction = loop_->code[r];
  if (instruction.positional) return "Index";
  return std::string(name_of(is_short_float(instruction.dtype) ? DType::float32 : instruction.dtype));
}

void Statements::declare(Register r) {
  if (loop_->code[r].code == Code::store || loop_->code[r].code == Code::check) return;
  source_->line("{} r{}{}{};", type_of(r), r, kept_[r] ? text("[{}]", turns_) : "",
                has_lanes_[r] ? text("[{}]", lanes_) : "");
}

std::string Statements::position(const Instruction& instruction, bool per_lane) const {
  std::string sum = source_->affine(instruction.place, prefix_ + "i");
  if (per_lane && lanes_ > 1 && instruction.place.strides[lane_axis_] != 0) {
    sum += " + l * " + source_->size(instruction.place.strides[lane_axis_]);
  }
  return instruction.shift == no_register ? sum : sum + " + " + element(instruction.shift);
}

bool Statements::is_multiple_of_lanes(Register r) const {
  const Instruction& instruction = loop_->code[r];
  const auto is_multiple = [&](Register operand) { return is_multiple_of_lanes(operand); };
  if (instruction.code == Code::index) {
    return std::ranges::all_of(joined(instruction.place.strides, {instruction.place.offset}),
                               [&](const Dim& dim) { return dim.is_known_multiple_of(lanes_); });
  }
  if (instruction.code != Code::apply) return false;
  return instruction.op == OpKind::mul
             ? std::ranges::any_of(instruction.operands, is_multiple)
             : instruction.op == OpKind::add && std::ranges::all_of(instruction.operands, is_multiple);
}

bool Statements::is_vector_access(const Instruction& instruction) const {
  const Register shift = instruction.shift;
  return lanes_ > 1 && is_aligned(instruction.place, lane_axis_, lanes_) &&
         (instruction.guard == no_register || !has_lanes_[instruction.guard]) &&
         (shift == no_register || (!has_lanes_[shift] && is_multiple_of_lanes(shift)));
}

std::string Statements::expression(const Instruction& instruction) const {
  const std::string operands = join(instruction.operands, ", ", [&](Register r) { return element(r); });
  switch (instruction.code) {
    case Code::constant: return literal(instruction.value);
    case Code::index: return position(instruction, true);
    case Code::head: return lanes_ > 1 ? "sums[l]" : text("sums[{}]", instruction.place.offset);
    case Code::apply: break;
    default: {
      const std::string pointer = source_->buffer(instruction.buffer);
      const std::string value = text("widen({}[{}])", pointer, position(instruction, true));
      return instruction.guard == no_register ? value : text("{} ? {} : 0", element(instruction.guard), value);
    }
  }
  if (instruction.op != OpKind::cast) return text("op_{}({})", name_of(instruction.op), operands);
  if (instruction.positional) return text("Index({})", operands);
  return text("{}<{}>({})", is_short_float(instruction.dtype) ? "rounded" : "op_cast", instruction.dtype, operands);
}

void Statements::write_store(const Instruction& store) {
  if (store.buffer < 0) return source_->line("EACH(l, {}) sums[l] = {};", lanes_, element(store.operands[0]));
  // Storing a float in 8 bits rounds it anyway.
  const Instruction& last = loop_->code[store.operands[0]];
  const Register value = rounds_to(last.op) == source_->dtype_of(store.buffer) ? last.operands[0] : store.operands[0];
  const std::string pointer = source_->buffer(store.buffer);
  if (is_vector_access(store) && has_lanes_[value]) {
    source_->line("store({} + ({}), {});", pointer, position(store, false), name(value));
  } else if (is_vector_access(store)) {
    source_->line("{{ {} same[{}]; EACH(l, {}) same[l] = {}; store({} + ({}), same); }}", type_of(value), lanes_,
                  lanes_, name(value), pointer, position(store, false));
  } else {
    const auto r = static_cast<Register>(&store - loop_->code.data());
    source_->line("{}assign({}[{}], {});", each_lane(r), pointer, position(store, true), element(value));
  }
}

void Statements::write(Register r) {
  const Instruction& instruction = loop_->code[r];
  if (instruction.code == Code::store) {
    write_store(instruction);
  } else if (instruction.code == Code::check) {
    source_->line("{}if (!{}) *error_word = {};", each_lane(r), element(instruction.operands[0]),
                  static_cast<int>(instruction.fault));
  } else if (instruction.code == Code::load && is_vector_access(instruction)) {
    const std::string pointer = source_->buffer(instruction.buffer);
    source_->line("load({}, {} + ({}){});", name(r), pointer, position(instruction, false),
                  instruction.guard == no_register ? "" : ", " + element(instruction.guard));
  } else {
    source_->line("{}{} = {};", each_lane(r), element(r), expression(instruction));
  }
}

int lanes_for(const Source& source, const Loop& loop, int axis) {
  std::size_t narrowest = 4;
  std::size_t widest = 1;
  for (const Instruction& x : loop.code) {
    if (x.buffer < 0) continue;
    if (x.dtype == DType::float32 || x.dtype == DType::int8 || x.dtype == DType::uint8)
      narrowest = std::min(narrowest, size_of(source.dtype_of(x.buffer)));
    widest = std::max(widest, size_of(source.dtype_of(x.buffer)));
  }
  return axis < 0 ? 1 : largest_divisor(loop.extents[axis], narrowest == 4 ? 4 : widest == 1 ? 16 : 8);
}

int epilogue_lanes(const Loop& epilogue, int limit) {
  return epilogue.row_rank == 0 ? 1 : largest_divisor(epilogue.extents.back(), limit);
}

void write_epilogue(Source& source, const Loop& epilogue, int lanes) {
  source.constants({{"lanes", lanes}});
  write_halves(source, epilogue, lanes, "Fetched");
}

void write_prefetch(Source& source, const Loop& epilogue) {
  source.line("DEVICE void prefetch(Index row, Index column) const {{");
  source.unravel("row", part(epilogue.extents, 0, epilogue.first_row_axis()), "const Index i");
  source.unravel("column", part(epilogue.extents, epilogue.first_row_axis()), "const Index i",
                 epilogue.first_row_axis());
  for (const Instruction& x : epilogue.code) {
    if (x.code != Code::load || !x.reads().empty() || contains(x.place.strides, Dim(0))) continue;
    const std::string pointer = source.buffer(x.buffer);
    source.line("prefetch_line({} + ({}));", pointer, source.affine(x.place, "i"));
  }
  source.line("}}");
}

void write_halves(Source& source, const Loop& epilogue, int lanes, std::string_view type) {
  Statements statements(source, epilogue, epilogue.rank() - 1, lanes, "e.");
  const auto count = static_cast<Register>(epilogue.code.size());
  std::vector<bool> needs_head;
  for (const Instruction& instruction : epilogue.code) {
    needs_head.push_back(instruction.code == Code::head ||
                         std::ranges::any_of(instruction.reads(), [&](Register r) -> bool { return needs_head[r]; }));
  }
  const auto write_half = [&](bool second) {
    for (Register r = 0; r < count; ++r) {
      if (needs_head[r] == second) statements.write(r);
    }
    source.line("}}");
  };
  source.line("struct {} {{", type);
  for (int axis = 0; axis < epilogue.rank(); ++axis) source.line("Index i{};", axis);
  for (Register r = 0; r < count; ++r) statements.declare(r);
  source.line("}};");
  source.line("DEVICE void fetch({}& e, Index row, Index column) const {{", type);
  source.unravel("row", part(epilogue.extents, 0, epilogue.first_row_axis()), "e.i");
  source.unravel("column", part(epilogue.extents, epilogue.first_row_axis()), "e.i", epilogue.first_row_axis());
  write_half(false);
  source.line("DEVICE void finish({}& e, float* sums) const {{", type);
  write_half(true);
}

}  // namespace stoker::cuda
