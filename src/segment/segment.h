#pragma once

#include <functional>
#include <string>
#include <vector>

#include "stoker/graph/graph.h"

namespace stoker {

/// What runs an op.
enum class Site : std::uint8_t { evaluator, cpu, gpu };

struct Assignment {
  Site site;
  std::string reason;  ///< Why not the site that was asked for; empty if it is.
};

/// A piece of a graph that runs in one go at one site.
struct Segment {
  Site site;
  /// Stands alone: it has its own copies of the constants, and no variables.
  Graph graph;
  /// For each input and output, the id of its value in the whole graph.
  std::vector<int> inputs;
  std::vector<int> outputs;
  /// For each output, which of the whole graph's results it is, or -1.
  std::vector<int> results;
  /// By the id of an op of `graph`.
  std::map<int, std::string> reasons;
};

/// Cuts a graph into as few segments as can run one after the other, in that order. A GPU segment of fewer than
/// `least_gpu_ops` ops goes to the CPU, unless it is the whole graph. Constants and broadcasts belong to no site, and
/// do not count.
std::vector<Segment> segment(const Graph& graph, const std::function<Assignment(const Op&)>& assign, Site preferred,
                             int least_gpu_ops);

/// The named sizes that the graph's types and attributes mention, in alphabetical order.
std::vector<std::string> symbols_of(const Graph& graph);

}  // namespace stoker
