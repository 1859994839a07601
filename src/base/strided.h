#pragma once

#include <vector>

#include "base/dtype.h"

namespace stoker {

/// The product of the extents. Fails on a negative extent, and on more elements than any memory holds.
int64_t element_count(const Extents& shape);

/// Row-major strides, in elements.
Extents dense_strides(const Extents& shape);

/// Steps `index` to the next position in row-major order; false once it has wrapped around.
bool advance(Extents& index, const Extents& shape);

/// Where the elements of an array lie within a tensor, in elements. Strides may be zero or negative.
struct Placement {
  int64_t offset = 0;
  Extents strides;
};

void copy_strided(const Extents& shape, const Tensor& source, const Placement& from, Tensor& target,
                  const Placement& to);

/// Copies all of `source` to a tensor of the same dtype and size.
void copy_elements(const Tensor& source, Tensor& target);

/// A dense copy of the array of `shape` that lies in `source` at `from`.
Tensor gather_strided(const Extents& shape, const Tensor& source, const Placement& from);

}  // namespace stoker
