#pragma once

#include <functional>

#include "fuse/index.h"
#include "fuse/partition.h"

/// Turns the ops of one kernel into a Loop, from the value that it stores back to the values that are in memory.
namespace stoker {

/// The buffer of a value that is stored, or of a constant.
using BufferOf = std::function<BufferId(Value)>;

/// A value of a recurrent cell, and where it lies in each step.
struct Located {
  Value value;
  View view;
};

struct Lowering {
  const Partition* partition;
  BufferOf buffer_of;

  /// The loop of a root without an anchor.
  Loop loop(Value root) const;
  /// The loop that writes one operand of a concatenation into its place in the root.
  Loop concat_part(Value root, int operand) const;
  /// The epilogue of the root's head. `order` lists the axes of the head's result as the head visits them, the last
  /// `column_rank` being its columns.
  Loop epilogue(Value root, const Axes& order, int column_rank) const;
  /// The loop that computes `roots`, of one shape, from what is `known` and from the gates of one product.
  /// Empty unless each unit of the roots needs that unit of the gates alone.
  std::optional<Loop> cell(const std::vector<Located>& known, const std::vector<Located>& roots) const;
  /// Copies a value that is stored, or a view of one, into `target`, dense and with its axes in `order`.
  Loop copy(Value value, const Axes& order, BufferId target) const;
  /// Where such a value lies, if strides can say.
  std::optional<View> view(Value value) const;
};

}  // namespace stoker
