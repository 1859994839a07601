#pragma once

#include "fuse/storage.h"

namespace stoker {

/// Finds the stored values that a concatenation or a transposition would only copy, and has their kernels write them
/// straight to where the copy would go.
void nest_values(const Graph& graph, const Traits& traits, const Storage& storage, Partition& partition);

}  // namespace stoker
