#include "support/sketch.h"

#include "stoker/graph/edit.h"
#include "support/tensors.h"

namespace stoker::testing {

Value Sketch::input(Shape shape, DType dtype) {
  return graph().add_input(text("x{}", graph().inputs().size()), {dtype, std::move(shape)});
}

Value Sketch::weights(Extents shape, DType dtype) { return constant(random_tensor(dtype, std::move(shape), ++seed_)); }

void Sketch::output(Value value) { graph().add_output(text("y{}", graph().outputs().size()), value); }

Value Sketch::reduce_keeping(Reducer reducer, Value x, const Axes& axes) {
  Shape shape = x.shape();
  for (const int axis : axes) shape[axis] = 1;
  return reshape(reduce(reducer, x, axes), shape);
}

Graph draw(const Drawing& drawing) {
  Graph graph;
  Sketch sketch(graph);
  drawing(sketch);
  erase_unused(graph);
  return graph;
}

std::vector<Tensor> inputs_for(const Graph& graph, const Bindings& sizes) {
  std::vector<Tensor> inputs;
  for (const auto& [name, value] : graph.inputs()) {
    inputs.push_back(random_tensor(value.dtype(), evaluate(value.shape(), sizes), static_cast<int>(inputs.size()) + 1));
  }
  return inputs;
}

Window window(int rank, int64_t stride, int64_t low, int64_t high, int64_t dilation) {
  return {Extents(rank, stride), Extents(rank, dilation), {Shape(rank, low), Shape(rank, high)}};
}

Value conv(Sketch& s, Value x, const Extents& filter, const Window& window) {
  return s.add(s.conv(x, s.scaled(s.weights(filter), 0.3), window), s.weights({filter.back()}));
}

}  // namespace stoker::testing
