#pragma once

#include <map>

#include "stoker/graph/builder.h"

/// What the passes over loops share.
namespace stoker {

/// A while loop's operands and results, and its body's, by what they are for.
struct LoopParts {
  LoopParts(const Op& loop, const Graph& body);

  Value start;
  Values initial;
  Values unchanging;
  Values lists;
  Values final;
  Values final_lists;

  Values carried_in;
  Values unchanging_in;
  Value again;
  Values next;
  Values positions;
  Values rows;
};

/// Copies ops from one graph into another.
class Transplant {
 public:
  explicit Transplant(Builder& b) : b_(&b) {}
  bool has(Value original) const { return twins_.contains(original.id()); }
  Value& operator[](Value original) { return twins_[original.id()]; }
  Values twins_of(const Values& originals) const;
  /// Its operands must have twins.
  void copy(const Op& op);

 private:
  Builder* b_;
  std::map<int, Value> twins_;
};

/// Puts `results` in place of the op's, where they are not empty, and erases it.
void replace_op(Graph& graph, Op& op, const Values& results);

/// Puts a loop or a branch with other regions in its place.
void replace_regions(Graph& graph, Op& op, const std::function<Graph(const Region&)>& change);

/// Replaces a loop that counts its rounds by work on whole sequences, and by one `recurrence` for what depends on the
/// round before. Leaves it if its body is not of that kind.
void vectorize_loop(Graph& graph, Op& loop);

}  // namespace stoker
