#pragma once

#include "stoker/tensor.h"

namespace stoker::host {

/// Reads each string as a number, with any whitespace around it. Strings that are wanted as strings stay as they are.
Tensor parse_as(DType dtype, const Tensor& strings);

}  // namespace stoker::host
