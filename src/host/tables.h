#pragma once

#include "stoker/tensor.h"

namespace stoker::host {

/// A lookup table is a tensor of strings with the shape of one of its values. The first string holds all of it: a byte
/// for the keys' dtype, a byte for the values', and a FlatTable.
Tensor empty_table(DType key_dtype, DType value_dtype, const Extents& value_shape);

}  // namespace stoker::host
