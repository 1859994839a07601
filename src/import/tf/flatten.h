#pragma once

#include <map>
#include <string>
#include <vector>

#include "formats/tf_model.h"

namespace stoker::tf {

/// One result of one node of a FlatGraph.
struct Endpoint {
  int node;
  int index;
  auto operator<=>(const Endpoint&) const = default;
};

struct FlatGraph;

struct FlatNode {
  const NodeDef* def;
  std::string name;  ///< Within a function, the innermost call's name comes first.
  std::vector<Endpoint> inputs;
  int feed = -1;           ///< For a fed tensor, which of the feeds it is; the node itself then does not run.
  std::vector<int> after;  ///< Its control inputs.
  /// A loop's condition and body, which are fed its inputs. The body's fetches are the next values of the first of
  /// those. Or the branches of an If or a Case, which are fed its inputs but the first.
  std::vector<FlatGraph> regions;
};

/// What running some tensors and nodes takes, with every function call inlined and all control flow in regions. Nodes
/// follow those that they depend on, by data or by control, except in a damaged graph that has a cycle.
struct FlatGraph {
  std::vector<FlatNode> nodes;
  std::vector<Endpoint> fetches;
};

inline bool is_placeholder(const NodeDef& node) { return node.op == "Placeholder" || node.op == "PlaceholderV2"; }
inline bool is_loop(const NodeDef& node) { return node.op == "While" || node.op == "StatelessWhile"; }
inline bool is_if(const NodeDef& node) { return node.op == "If" || node.op == "StatelessIf"; }
inline bool is_case(const NodeDef& node) { return node.op == "Case" || node.op == "StatelessCase"; }

/// Where a tensor comes from, seen through `Identity` and through loops that leave it as it is.
Endpoint origin_of(const FlatGraph& flat, Endpoint tensor);

/// Whether a loop's input has the same value in every round.
bool is_unchanging(const FlatNode& loop, int input);

/// Names are those of the top level: "node" or "node:1". `targets` run for their effects alone.
FlatGraph flatten(const GraphDef& graph, const std::vector<std::string>& feeds, const std::vector<std::string>& fetches,
                  const std::vector<std::string>& targets = {});

/// The top-level node that a tensor's name refers to. Fails if there is none.
const NodeDef& node_of(const GraphDef& graph, const std::string& tensor);

}  // namespace stoker::tf
