#include "eval/evaluate.h"
#include "passes/optimize.h"
#include "stoker/graph/print.h"
#include "stoker/graph/verify.h"
#include "support/random_graph.h"
#include "support/tensors.h"

namespace stoker::testing {
namespace {

TEST(RandomGraphs, EveryPassKeepsTheResults) {
  const Bindings sizes{{"n", 3}};
  for (unsigned seed = 0; seed < 300; ++seed) {
    Graph graph = random_graph(seed);
    const std::vector<Tensor> inputs = inputs_for(graph, sizes);
    const std::vector<Tensor> before = evaluate(graph, inputs, sizes);
    optimize(graph, [&](std::string_view pass, const Graph& current) {
      verify(current);
      const std::vector<Tensor> after = evaluate(current, inputs, sizes);
      for (std::size_t i = 0; i < before.size(); ++i)
        ASSERT_TRUE(is_close(after[i], before[i], 1e-4)) << "seed " << seed << ", " << pass << '\n'
                                                         << to_string(current);
    });
  }
}

}  // namespace
}  // namespace stoker::testing
