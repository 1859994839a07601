#pragma once

#include <map>
#include <optional>
#include <string>

#include "fuse/index.h"

namespace stoker {

/// Writes a Loop's instructions. Equal instructions are written once.
class LoopBuilder {
 public:
  /// Dividing the index of `axis` by `divisor` would become plain strides if the axis were split in two.
  struct Split {
    int axis;
    Dim divisor;
  };

  LoopBuilder(Shape extents, int row_rank) : loop_{std::move(extents), row_rank} {}

  DType dtype_of(Register r) const { return loop_.code[r].dtype; }
  const std::optional<Split>& wanted_split() const { return wanted_split_; }

  Register constant(const Tensor& scalar);
  Register number(DType dtype, double value);
  Register head(int64_t gate = 0);
  Register position(const Dim& expression);
  /// A register's value, known to be below `extent` where it is used, as part of index expressions.
  Dim as_index(Register r, const Dim& extent);
  Register load(BufferId buffer, DType dtype, const Dim& offset, Register guard);
  Register apply(OpKind op, std::vector<Register> operands);
  Register cast(Register x, DType dtype);
  Register reduce(Reducer reducer, Register x, DType dtype);
  /// The guard narrowed to where 0 <= index < extent.
  Register within(Register guard, const Dim& index, const Dim& extent);
  Register both(Register guard, Register condition);
  /// Raises the fault where the guard holds and the condition does not.
  void check(Register guard, Register condition, Instruction::Fault fault);
  void store(BufferId buffer, const Dim& offset, Register x);

  /// The loop, tidied.
  Loop finish() &&;

 private:
  Register add(Instruction instruction);
  Register position_of_atom(const Dim::AtomPtr& atom);
  Register position_of_rest(const Dim& rest);
  void consider_split(const Dim::Atom& division);

  Loop loop_;
  std::map<std::string, Register> written_;
  std::optional<Split> wanted_split_;
};

/// Drops unused instructions and axes of 1, and merges neighbouring axes that every access walks as one.
Loop tidy(Loop loop);

}  // namespace stoker
