#pragma once

#include <functional>

#include "fuse/program.h"
#include "stoker/graph/graph.h"

namespace stoker {

/// A head, and the order in which it visits the axes of its op's result.
struct HeadLayout {
  Head head;
  Axes order;
  int column_rank;
};

/// How a head comes by its operands.
struct OperandSource {
  /// Where the value lies as it is, if strides can say. Unless `any_dtype`, it must be stored as the head wants it.
  std::function<std::optional<View>(Value, bool any_dtype)> in_place;
  /// A dense copy with its axes stored in `order`. The view's axes are the value's own.
  std::function<View(Value, const Axes& order, bool any_dtype)> copied;
};

/// Describes a dot, dense, conv, pool or attention op by strides, copying an operand only where no library could read
/// it.
HeadLayout lay_out_head(const Op& op, const OperandSource& source);

}  // namespace stoker
