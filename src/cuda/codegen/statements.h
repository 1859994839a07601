#pragma once

#include "cuda/codegen/source.h"

namespace stoker::cuda {

/// Writes a loop's instructions as C++. A thread handles `lanes` neighbouring positions along one axis, so a register
/// that varies along it is an array. Loop indices are named i0, i1, ..., and hold the first lane's position.
class Statements {
 public:
  /// `lane_axis` is -1 for none. Every name gets `prefix`, which lets the registers live in a struct.
  Statements(Source& source, const Loop& loop, int lane_axis, int lanes, std::string prefix = "");

  /// Makes these registers arrays of `turns`, indexed by a variable `turn`, so that they outlive one pass over a row.
  void keep_across_turns(std::vector<bool> registers, int turns);

  bool has_lanes(Register r) const { return has_lanes_[r]; }
  /// The register as an operand in lane `l`.
  std::string element(Register r) const;
  /// The whole register, an array if it has lanes.
  std::string name(Register r) const;
  /// What goes before a statement that is to run in each of the register's lanes.
  std::string each_lane(Register r) const;

  void declare(Register r);
  /// Any instruction but a reduction.
  void write(Register r);

 private:
  std::string type_of(Register r) const;
  std::string position(const Instruction& instruction, bool per_lane) const;
  std::string expression(const Instruction& instruction) const;
  bool is_vector_access(const Instruction& instruction) const;
  bool is_multiple_of_lanes(Register r) const;
  void write_store(const Instruction& store);

  Source* source_;
  const Loop* loop_;
  int lane_axis_;
  int lanes_;
  std::string prefix_;
  std::vector<bool> has_lanes_;
  std::vector<bool> kept_;
  int turns_ = 1;
};

/// The most lanes that divide the axis, up to about 16 bytes of the floats as they are stored.
int lanes_for(const Source& source, const Loop& loop, int axis);

/// Declares `lanes`, `Fetched`, `fetch(fetched, row, column)` and `finish(fetched, sums)`: an epilogue in two halves,
/// of which the first does not need the head's result.
void write_epilogue(Source& source, const Loop& epilogue, int lanes);

/// Declares `prefetch(row, column)`, which starts what `fetch` will read of other layers' results toward the cache.
void write_prefetch(Source& source, const Loop& epilogue);

/// As `write_epilogue` without `lanes`, and with another name for `Fetched`. A prologue leaves its results in `sums`.
void write_halves(Source& source, const Loop& epilogue, int lanes, std::string_view type);

/// The most lanes, up to `limit`, that an epilogue can have.
int epilogue_lanes(const Loop& epilogue, int limit);

}  // namespace stoker::cuda
