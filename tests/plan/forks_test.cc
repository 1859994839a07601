#include "plan/forks.h"

#include <gmock/gmock.h>

#include "plan/arena.h"
#include "support/cases.h"

namespace stoker::testing {
namespace {

using ::testing::ElementsAre;
using ::testing::Field;
using ::testing::SizeIs;

Program compiled(const Drawing& drawing) {
  Graph graph = draw(drawing);
  const auto always = [](const Op& /*op*/) { return true; };
  return compile_checked(graph, {always, always});
}

Value layers(Sketch& s, Value x, int count) {
  for (int layer = 0; layer < count; ++layer) x = s.relu(s.dense(x, s.weights({x.dim(1).value(), 16})));
  return x;
}

TEST(Forks, BranchesPartAtWhatTheyShareAndJoinAtWhatNeedsTwo) {
  const Program program = compiled([](Sketch& s) {
    const Value x = layers(s, s.input({s.n, 16}), 2);
    const Value y = layers(s, s.concat({layers(s, x, 1), layers(s, x, 3), layers(s, x, 2)}, 1), 1);
    s.output(layers(s, y, 2));
    s.output(layers(s, y, 2));
  });
  const std::vector<Fork> forks = find_forks(program);
  ASSERT_THAT(forks, ElementsAre(Field(&Fork::branches, ElementsAre(SizeIs(3), SizeIs(2), SizeIs(1))),
                                 Field(&Fork::branches, ElementsAre(SizeIs(2), SizeIs(2)))));
  EXPECT_EQ(forks[0].first, 2);
  EXPECT_EQ(forks[1].first, forks[0].end + 1);
  // The fork's input, three results within its branches, and three more both in the concatenation and as spills.
  EXPECT_EQ(lay_out_arena(program, {{"n", 4}}, {forks[0]}).size, (1 + 3 + 2 * 3) * 4 * 16 * 4);
}

TEST(Forks, AChainWithShortcutsHasNone) {
  const Program program = compiled([](Sketch& s) {
    Value x = s.input({s.n, 16});
    for (int block = 0; block < 3; ++block) x = s.add(layers(s, x, 3), x);
    s.output(x);
  });
  EXPECT_THAT(find_forks(program), SizeIs(0));
}

}  // namespace
}  // namespace stoker::testing
