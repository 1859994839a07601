#pragma once

#include "import/tf/node.h"

namespace stoker::tf {

using Setting = std::pair<const std::string, Tensor>;

/// A node's attribute, to be handed to a host kernel under the same name.
template <class T>
Setting setting(const Node& node, const char* key, const T& fallback) {
  return {key, host::attribute(node.attr<T>(key, fallback))};
}

inline Setting setting(const char* key, DType dtype) { return {key, host::attribute(static_cast<int64_t>(dtype))}; }

}  // namespace stoker::tf
