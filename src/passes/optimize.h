#pragma once

#include <functional>

#include "stoker/graph/rewrite.h"

namespace stoker {

/// As `optimize`, without joining products into an attention or into one wider product. That suits a runtime that has
/// neither, and leaves each product a range of its own to be quantized in.
void optimize_layer_by_layer(Graph& graph);

/// Prepares an optimized graph for one back end: expands the composites that it does not keep, and pads the channels
/// of products and convolutions to a multiple of `channel_multiple` where that is free.
void legalize(Graph& graph, const std::function<bool(const Op&)>& keeps, int channel_multiple);

}  // namespace stoker
