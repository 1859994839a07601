#pragma once

#include <vector>

#include "fuse/fuse.h"

namespace stoker {

/// Which values reach memory. Each of those is one kernel, which computes every other value that it needs in registers.
struct Partition {
  /// A part of another value's memory.
  struct Nest {
    Value whole;
    Affine place;
  };

  struct Root {
    bool stored = false;
    /// The head or the concatenation that the kernel is built around, if any.
    const Op* anchor = nullptr;
    /// The op that shapes the kernel's rows, if any: a reduce, or a dot, conv or pool that is no head.
    const Op* reduction = nullptr;
    /// The root has an element for each of the reduction's operand, as a softmax has, and not one for each row.
    bool spans_rows = false;
    /// The same values rounded to 8 bits, which the kernel stores as well. That root has no kernel of its own.
    Value rider;
    bool rides = false;
    /// Where it is stored, unless it has a buffer of its own.
    std::optional<Nest> nest;
    /// The operands that are nested in it, and need no copying.
    std::vector<int> filled;
  };

  /// By the id of a value.
  std::vector<Root> roots;

  const Root& operator[](Value value) const { return roots[value.id()]; }
  bool is_stored(Value value) const { return value.producer() == nullptr || roots[value.id()].stored; }
};

Partition partition(const Graph& graph, const Traits& traits);

/// Whether the op is the head of a kernel on this back end.
bool is_head(const Op& op, const Traits& traits);

/// For the root of a dense or conv head, how many of its last axes make up the head's columns, if any do.
std::optional<int> column_rank_of(Value root, const Partition::Root& kernel);

/// The operands that a head reads itself. A bias is left to the epilogue.
Values head_operands(const Op& head);

}  // namespace stoker
