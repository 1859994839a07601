#pragma once

#include <set>

#include "plan/profile.h"
#include "stoker/graph/graph.h"
#include "stoker/options.h"

namespace stoker {

/// The named sizes that the inputs have as their first axis, and nowhere else.
std::set<std::string> batch_sizes_of(const Graph& graph);

/// The profiles that a strategy makes of the sizes of sample inputs.
std::vector<Profile> profiles_of(const Graph& graph, const std::vector<Bindings>& samples, ProfileStrategy strategy);

/// Fails unless the ranges fit the graph's inputs, agree with each other, and leave no size open.
Profile profile_of(const Graph& graph, const ShapeProfile& ranges);

}  // namespace stoker
