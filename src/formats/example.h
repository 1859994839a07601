#pragma once

#include <map>
#include <string>

#include "stoker/tensor.h"

namespace stoker::tf {

/// The features of a tf.train.Example that hold a list, each as a vector of string, float32 or int64.
using Example = std::map<std::string, Tensor>;

Example parse_example(const std::string& serialized);

}  // namespace stoker::tf
