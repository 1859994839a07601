#pragma once

#include <map>
#include <string>

#include "stoker/tensor.h"

namespace stoker {

using NamedTensors = std::map<std::string, Tensor>;

/// NumPy's files. `S` and `U` arrays are read as strings, the latter in UTF-8; strings are written as `S` arrays, and
/// bfloat16 as float32. Arrays of Python objects are refused.
Tensor read_npy(const std::string& path);
NamedTensors read_npz(const std::string& path);
void write_npz(const std::string& path, const NamedTensors& tensors);

/// A file's bytes as one string.
Tensor read_bytes(const std::string& path);

}  // namespace stoker
