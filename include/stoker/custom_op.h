#pragma once

#include <functional>
#include <map>
#include <span>
#include <string>
#include <vector>

#include "stoker/graph/op.h"

namespace stoker {

/// A node's attributes. A number, flag or string is a scalar of int64, float32, bool or string, and a list or a shape
/// is a vector; a list of flags, and any empty list, is of int64. A dtype is its name, as `name_of` spells it. A file
/// may leave out those that equal their default.
using NodeAttributes = std::map<std::string, Tensor>;

/// One of TensorFlow's ops, or of a library for it, that the caller implements. It runs on the host.
struct CustomOp {
  /// In `result_types`, a size that only the kernel can tell.
  static constexpr std::int64_t sized_by_kernel = -1;

  /// The op's type, as in the model. It replaces any op of that name that Stoker has.
  std::string name;
  /// The shape rule. Sizes of the inputs may be symbolic, and can be computed with.
  std::function<std::vector<Type>(std::span<const Type> inputs, const NodeAttributes&)> result_types;
  /// Is called from many threads, and must not change its inputs. Its results are checked against the rule.
  std::function<std::vector<Tensor>(std::span<const Tensor> inputs, const NodeAttributes&)> kernel;
  /// The names of its output arguments, in order: within a function, TensorFlow refers to results by name. Only the
  /// last may be a list.
  std::vector<std::string> outputs;
  /// False if two calls with equal inputs may differ, or if the call matters though nothing reads its results.
  bool is_pure = true;
};

}  // namespace stoker
