#pragma once

#include <string>

#include "stoker/graph/graph.h"

namespace stoker {

struct PrintOptions {
  bool sources = false;  ///< End each line with the node that it came from.
};

/// One op a line. Values are numbered in order of appearance, so equal graphs print alike.
std::string to_string(const Graph& graph, PrintOptions options = {});

/// The graph in Graphviz's language, without its constants.
std::string to_graphviz(const Graph& graph);

}  // namespace stoker
