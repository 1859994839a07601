#pragma once

#include <vector>

#include "base/dtype.h"

namespace stoker {

/// Converts `count` numbers. A float becomes an integer by way of int64, toward zero; NaN becomes 0.
void convert(DType from, const void* source, DType to, void* target, int64_t count);

/// A tensor over bytes from outside, or a copy if they cannot be read as they lie: they are not aligned, or are bools
/// other than 0 and 1, which all count as true.
Tensor well_formed(const Tensor& raw);

Tensor make_tensor(DType dtype, Extents shape, const std::vector<double>& values);
Tensor make_integers(DType dtype, Extents shape, const std::vector<int64_t>& values);
Tensor make_scalar(DType dtype, double value);

std::vector<double> to_doubles(const Tensor& tensor);
std::vector<int64_t> to_integers(const Tensor& tensor);

/// The greatest magnitude among the elements that are not NaN.
double largest_magnitude(const Tensor& tensor);

}  // namespace stoker
