#pragma once

#include <string>
#include <string_view>

#include "stoker/tensor.h"

namespace stoker {

/// Reads any version, memory order and byte order. `S` and `U` arrays become strings, the latter as UTF-8.
Tensor decode_npy(std::string_view bytes);

/// Strings become an `S` array. NumPy has no bfloat16, so that becomes float32.
std::string encode_npy(const Tensor& tensor);

}  // namespace stoker
