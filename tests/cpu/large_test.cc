// Graphs large enough for steps to be chained, and for threads to share one reduction.

#include <gmock/gmock.h>

#include "cpu/backend.h"
#include "support/cases.h"

namespace stoker::testing {
namespace {

using ::testing::Contains;
using ::testing::Field;

void inverted_residuals(Sketch& s) {
  const Value pixels = s.unary(OpKind::tanh, s.mul(s.input({s.n, 2 * s.m, 74, 3}), s.weights({3})));
  const Value stem = conv(s, s.relu(conv(s, pixels, {3, 3, 3, 32}, window(2, 2, 0, 1))), {1, 1, 32, 8});
  const Value wide = s.relu(conv(s, stem, {1, 1, 8, 88}));
  const Value x = s.add(conv(s, s.relu(conv(s, wide, {3, 3, 1, 88}, window(2, 1, 1, 1))), {1, 1, 88, 8}), stem);
  const Value strided = conv(s, s.relu(conv(s, x, {1, 1, 8, 48})), {5, 5, 1, 48}, window(2, 2, 1, 2));
  s.output(conv(s, s.relu(strided), {1, 1, 48, 5}));
}

void squeeze_and_excite(Sketch& s) {
  const Value wide = s.unary(OpKind::swish, conv(s, s.input({s.n, s.m, 28, 8}), {1, 1, 8, 48}));
  const Value y = s.unary(OpKind::swish, conv(s, wide, {3, 3, 1, 48}, window(2, 1, 2, 2, 2)));
  const Value gate = s.unary(OpKind::logistic, conv(s, s.reduce_keeping(Reducer::mean, y, {1, 2}), {1, 1, 48, 48}));
  s.output(conv(s, s.mul(y, gate), {1, 1, 48, 16}));
}

// The first window skips lines, and some of the second lie wholly in the padding.
void gaps(Sketch& s) {
  const Value wide = s.relu(conv(s, s.input({s.n, 3 * s.m, 30, 4}), {1, 1, 4, 40}));
  const Value sparse = s.relu(conv(s, wide, {2, 2, 40, 72}, window(2, 3, 0, 0)));
  s.output(conv(s, sparse, {2, 2, 1, 72}, window(2, 1, 4, 3)));
}

void normalized_rows(Sketch& s) {
  const Value x = conv(s, s.input({s.n, s.m, 14, 96}), {7, 7, 1, 96}, window(2, 1, 3, 3));
  const Value hidden = s.unary(OpKind::gelu, s.dense(s.softmax(x, 3), s.weights({96, 200})));
  s.output(s.dense(s.slice_axis(hidden, 3, 8, 96), s.weights({96, 24})));
}

using Chains = ::testing::TestWithParam<Case>;

Case chained(std::string name, Drawing drawing) {
  return {std::move(name), std::move(drawing), {{{"n", 3}, {"m", 61}}, {{"n", 1}, {"m", 45}}}};
}

TEST_P(Chains, MatchEvaluator) {
  for (const int threads : {1, 3}) expect_as_evaluator(GetParam(), *cpu::open_backend(threads), 2e-5);
}

TEST_P(Chains, AreFormed) {
  const auto backend = cpu::open_backend(2);
  Graph graph = draw(GetParam().drawing);
  const Bindings& sizes = GetParam().sizes[0];
  const auto engine = backend->load(compile_checked(graph, backend->traits()))->build({{}, sizes, sizes}, {});
  EXPECT_THAT(engine->plan(sizes)->steps(), Contains(Field(&Step::method, "bands")));
}

INSTANTIATE_TEST_SUITE_P(Cases, Chains,
                         ::testing::Values(chained("inverted_residuals", inverted_residuals),
                                           chained("squeeze_and_excite", squeeze_and_excite), chained("gaps", gaps),
                                           chained("normalized_rows", normalized_rows)),
                         name_of_case);

TEST(Reductions, OfColumnsAreSharedAmongThreads) {
  const auto drawing = [](Sketch& s) {
    const Value x = s.input({s.n, 3001, 20});
    s.output(s.unary(OpKind::tanh, s.reduce(Reducer::mean, s.mul(x, x), {1})));
    s.output(s.reduce(Reducer::max, s.input({37, 5000}), {0}));
    s.output(s.reduce(Reducer::sum, s.input({9001, 7}, DType::int32), {0}));
  };
  expect_as_evaluator({"columns", drawing, {{{"n", 1}}, {{"n", 2}}}}, *cpu::open_backend(5), 1e-5);
}

}  // namespace
}  // namespace stoker::testing
