#pragma once

#include "runtime/inputs.h"
#include "runtime/pipeline.h"

/// Running graphs on samples, apart from a session's calls and its state.
namespace stoker {

/// The samples that one optimized graph serves. They are in host memory.
struct SampledGraph {
  std::shared_ptr<const Graph> graph;
  std::vector<Sample> samples;

  /// The samples, cut along their batch so that all values of one call fit in memory together.
  std::vector<Sample> pieces() const;
};

/// The graph's outputs, with each variable at its first value.
std::vector<Tensor> run_once(Pipeline& pipeline, const Sample& sample);

/// Each layer's departure from what `exact` computes, when `setup` runs the graph by the recipe. A loop or a branch
/// counts as one layer, and is listed under the name of each that is in it.
std::vector<Departure> departures_of_layers(const SampledGraph& sampled, Setup& setup, const SharedRecipe& recipe,
                                            Setup& exact);

}  // namespace stoker
