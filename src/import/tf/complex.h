#pragma once

#include "import/tf/rules.h"

/// The Graph can only move complex numbers about, so they are computed with as two real arrays. The host op that joins
/// a result's parts is seen through by the next op, and so remains only where a complex tensor leaves the graph.
namespace stoker::tf {

struct Parts {
  Value real;
  Value imaginary;
};

/// A real value's imaginary part is zero.
Parts parts_of(const Node& node, Value x, Builder& b);
Value complex_from(const Node& node, const Parts& parts, Builder& b);

Parts times(const Parts& x, const Parts& y, Builder& b);

/// The results of a node that computes with complex numbers, given its rule for real ones. Empty for other nodes.
std::optional<Values> lower_complex(const Rule& rule, const Node& node, Builder& b);

}  // namespace stoker::tf
