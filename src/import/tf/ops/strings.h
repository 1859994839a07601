#pragma once

#include "import/tf/node.h"

namespace stoker::tf {

/// Add, Equal and NotEqual of strings.
Value string_binary(OpKind kind, const Node& node, Builder& b);

}  // namespace stoker::tf
