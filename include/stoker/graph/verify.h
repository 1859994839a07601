#pragma once

#include "stoker/graph/graph.h"

namespace stoker {

/// Fails, with an Error of kind `model`, unless every value is defined before it is used, every use is on record, and
/// every result has the type that its op's shape rule gives, up to what the graph assumes of its sizes.
void verify(const Graph& graph);

}  // namespace stoker
