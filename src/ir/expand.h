#pragma once

#include "stoker/graph/builder.h"

namespace stoker {

/// Builds the composite `op` from primitives alone, on `inputs` in place of its own operands. This is its definition.
Value expand(const Op& op, const Values& inputs, Builder& b);

}  // namespace stoker
