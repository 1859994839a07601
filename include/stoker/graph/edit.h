#pragma once

#include "stoker/graph/graph.h"

/// Edits of several steps. As with a Graph's own, an invalid one throws and changes nothing.
namespace stoker {

/// Removes `removed`, whose results nothing but `kept` uses and which are all that `kept` reads. `kept` then reads
/// the inputs of `removed`.
void remove_preceding(Graph& graph, Op& removed, Op& kept);

/// Removes `removed`, which reads the results of `kept` and nothing else, and is alone in using them. `kept` then
/// produces the results of `removed`.
void remove_following(Graph& graph, Op& removed, Op& kept);

/// Removes an op of one input and one result. Whatever used the result uses the input.
void bypass_keeping_input(Graph& graph, Op& op);

/// The same, but the input goes, and its producer makes the result. Nothing else may use the input.
void bypass_keeping_output(Graph& graph, Op& op);

/// Makes a new value that `from` produces and `to` reads.
Value connect(Graph& graph, Op& from, Op& to, Type type);

/// Erases every op that no output or variable depends on.
void erase_unused(Graph& graph);

/// The first axis of all values that depend on an input, if they agree on it. Scalars have none, and do not count.
std::optional<Dim> common_batch_size(const Graph& graph);

}  // namespace stoker
