#pragma once

#include <functional>
#include <string>
#include <vector>

#include "stoker/graph/builder.h"

namespace stoker::testing {

/// Builds a graph for a test. Inputs and weights are seeded; the sizes n and m are symbolic.
class Sketch : public Builder {
 public:
  explicit Sketch(Graph& graph) : Builder(graph) {}

  const Dim n = Dim::symbol("n");
  const Dim m = Dim::symbol("m");

  Value input(Shape shape, DType dtype = DType::float32);
  Value weights(Extents shape, DType dtype = DType::float32);
  void output(Value value);

  Value relu(Value x) { return max(x, like(x, 0)); }
  Value scaled(Value x, double factor) { return mul(x, like(x, factor)); }
  Value shifted(Value x, double amount) { return add(x, like(x, amount)); }
  /// A reduction that keeps its axes as 1.
  Value reduce_keeping(Reducer reducer, Value x, const Axes& axes);

 private:
  int seed_ = 100;
};

using Drawing = std::function<void(Sketch&)>;

Graph draw(const Drawing& drawing);

/// Seeded inputs for a graph at these sizes.
std::vector<Tensor> inputs_for(const Graph& graph, const Bindings& sizes);

/// A window with the same stride, dilation and padding along each of `rank` axes.
Window window(int rank, int64_t stride, int64_t low, int64_t high, int64_t dilation = 1);

/// A convolution with seeded weights and a bias.
Value conv(Sketch& s, Value x, const Extents& filter, const Window& window = testing::window(2, 1, 0, 0));

}  // namespace stoker::testing
