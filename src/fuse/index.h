#pragma once

#include <optional>

#include "fuse/program.h"
#include "stoker/graph/graph.h"

/// Positions in arrays as expressions of loop indices. Views cost nothing because they only rewrite these.
namespace stoker {

/// One expression for each axis.
using Index = Shape;

/// The index of loop axis `axis`.
Dim loop_index(int axis, const Dim& extent);
Index loop_indices(const Shape& extents);
bool depends_on_position(const Dim& dim);

/// The offset of `index` in a dense array.
Dim linear(const Index& index, const Shape& shape);
/// The same element after a reshape.
Index reshape_index(const Index& index, const Shape& from, const Shape& to);
/// Where a view op finds the element that it shows at `index`.
Index index_in_operand(const Op& view, const Index& index);

/// An expression as an affine part, and a rest that has divisions or gathered indices.
struct Decomposed {
  Affine affine;
  Dim rest;
};

Decomposed decompose(const Dim& expression, int loop_rank);

/// The strides with which `shape` walks the same elements in the same order as `extents` with `strides`, if any do.
std::optional<Shape> regroup(const Shape& extents, const Shape& strides, const Shape& shape);

}  // namespace stoker
