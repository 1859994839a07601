#pragma once

#include <functional>

#include "stoker/graph/graph.h"
#include "stoker/options.h"

namespace stoker::quantize {

/// What a reduced precision needs to know of one entry. It stands beside the graph, which stays as the model has it.
struct Recipe {
  std::optional<Ranges> ranges;  ///< None before calibration.
  std::map<std::string, Precision> raised;
};

constexpr bool needs_ranges(Precision precision) { return precision == Precision::int8 || precision == Precision::fp8; }

/// The op has a precision of its own, and a recipe knows it by the name of its node.
bool is_layer(const Op& op);
/// A float32 layer whose input's channels meet constant weights. Only these get a range.
bool has_weights(const Op& op);
/// The model was quantized, or trained to be.
bool has_own_ranges(const Graph& graph);

/// Applies `change` to the graph, and to what is in its loops and branches.
void change_everywhere(Graph& graph, const std::function<void(Graph&)>& change);

/// Where one node has become several layers, the later ones are called `node#2` and so on.
void name_layers(Graph& graph);

/// Whether a back end wants the layer's input in that dtype.
using Multiplies = std::function<bool(const Op&, DType)>;

/// Makes the layers of an optimized graph multiply 8 bits, where the model or the recipe has ranges for them and the
/// back end gains by it. Marks those that are raised to float32.
void apply(const Recipe& recipe, Precision precision, const Multiplies& multiplies, Graph& graph);

}  // namespace stoker::quantize
