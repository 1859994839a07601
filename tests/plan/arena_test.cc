#include "plan/arena.h"

#include "support/cases.h"
#include "support/random_graph.h"

namespace stoker::testing {
namespace {

TEST(Arena, AChainOfLayersNeedsRoomForTwo) {
  Graph graph = draw([](Sketch& s) {
    Value x = s.input({s.n, 64});
    for (int layer = 0; layer < 6; ++layer) x = s.relu(s.dense(x, s.weights({64, 64})));
    s.output(x);
  });
  const auto always = [](const Op& /*op*/) { return true; };
  const Program program = compile_checked(graph, {always, always});
  const ArenaLayout arena = lay_out_arena(program, {{"n", 10}});
  EXPECT_EQ(arena.size, 2 * 10 * 64 * 4);
  for (const Kernel& kernel : program.kernels) {
    EXPECT_NE(arena.offsets[std::get<Product>(kernel.head).lhs.buffer], arena.offsets[kernel.spill]);
  }
}

TEST(Arena, BuffersThatLiveAtOnceNeverOverlap) {
  for (unsigned seed = 0; seed < 300; ++seed) {
    Dice dice(seed);
    std::vector<Buffer> buffers(30, {Buffer::Role::temporary, DType::uint8});
    for (Buffer& buffer : buffers) buffer.size = Dim::symbol("n") * dice.below(1000);
    std::vector<std::vector<BufferId>> steps(40);
    std::map<BufferId, std::pair<int, int>> lives;
    for (int step = 0; step < steps.size(); ++step) {
      const std::set<BufferId> used{dice.below(30), (step + dice.below(4)) % 30, (step + dice.below(4)) % 30};
      steps[step].assign(used.begin(), used.end());
      for (const BufferId buffer : used) lives.try_emplace(buffer, step, step).first->second.second = step;
    }
    const Bindings sizes{{"n", dice.below(5)}};
    const ArenaLayout arena = lay_out_arena(buffers, steps, sizes);
    const auto end_of = [&](BufferId buffer) { return arena.offsets[buffer] + byte_size(buffers[buffer], sizes); };
    for (const auto& [a, life] : lives) {
      ASSERT_TRUE(arena.offsets[a] >= 0 && end_of(a) <= arena.size) << "seed " << seed;
      for (const auto& [b, other] : lives) {
        const bool at_once = a < b && life.first <= other.second && other.first <= life.second;
        ASSERT_TRUE(!at_once || end_of(a) <= arena.offsets[b] || end_of(b) <= arena.offsets[a]) << "seed " << seed;
      }
    }
  }
}

}  // namespace
}  // namespace stoker::testing
