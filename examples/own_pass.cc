// A pass of one's own: a classifier's softmax gets a temperature, and its logits become a second output.
// Usage: own_pass FOLDER, where FOLDER is digits/.

#include <stoker/graph/rewrite.h>
#include <stoker/session.h>

#include <algorithm>
#include <iostream>

namespace {

// softmax(x) -> softmax(x / temperature)
void soften(stoker::Graph& graph, double temperature) {
  for (stoker::Op* op : graph.ops()) {
    if (op->kind() != stoker::OpKind::softmax) continue;
    const stoker::Value logits = op->input(0);
    stoker::Builder b(graph, *op);
    graph.replace_input(*op, logits, b.div(logits, b.like(logits, temperature)));
    graph.add_output("logits", logits);
  }
}

float confidence_in_first(const stoker::NamedTensors& outputs) {
  return std::ranges::max(outputs.at("probabilities").values<float>().first(10));
}

void compare(const std::string& folder) {
  const stoker::Model original(folder + "/saved_model");
  stoker::Graph graph = original.graph();
  soften(graph, 8);

  const stoker::NamedTensors inputs{{"image", stoker::read_npz(folder + "/samples.npz").at("image")}};
  const stoker::NamedTensors before = stoker::Session(original).run(inputs);
  const stoker::NamedTensors after = stoker::Session(stoker::Model(graph)).run(inputs);
  std::cout << after.size() << " outputs; confidence went "
            << (confidence_in_first(after) < confidence_in_first(before) ? "down" : "up") << ", from "
            << confidence_in_first(before) << " to " << confidence_in_first(after) << '\n';
}

}  // namespace

int main(int argc, char** argv) {
  try {
    compare(argc > 1 ? argv[1] : ".");
  } catch (const std::exception& error) {
    std::cerr << error.what() << '\n';
    return 1;
  }
}
