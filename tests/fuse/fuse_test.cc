#include <gmock/gmock.h>

#include "base/text.h"
#include "support/cases.h"

namespace stoker::testing {
namespace {

using ::testing::HasSubstr;
using ::testing::Not;

Program fused(const Drawing& drawing, bool halves = false) {
  Graph graph = draw(drawing);
  const auto always = [](const Op& /*op*/) { return true; };
  return compile_checked(graph, {always, always, [=](const Op& /*op*/, DType /*dtype*/) { return halves; },
                                 halves ? DType::float16 : DType::float32, halves});
}

std::string kinds(const Drawing& drawing) {
  constexpr std::array names{"loop", "product", "convolution", "pooling", "attention"};
  return join(fused(drawing).kernels, " ", [&](const Kernel& kernel) { return names.at(kernel.head.index()); });
}

TEST(Fuse, ADenseLayerIsOneFlattenedProductWithItsEpilogue) {
  const Program program = fused([](Sketch& s) {
    const Value product = s.dot(s.input({s.n, s.m, 4}), s.weights({1, 4, 8}), {"bmk", "bkn", "bmn"});
    s.output(s.relu(s.add(product, s.weights({8}))));
  });
  EXPECT_EQ(to_string(program), R"(b0 = input float32[4*m*n]
b1 = output float32[8*m*n]
b2 = constant float32[32]
b3 = constant float32[8]
product
  b0[m*n,4] at 0+[4,1]
  b2[4,8] at 0+[8,1]
  over [m*n] rows of [8]
    r0 = head : float32
    r1 = load b3 at 0+[0,1] : float32
    r2 = add r0, r1 : float32
    r3 = constant [0] : float32
    r4 = max r2, r3 : float32
    store r4 in b1 at 0+[8,1]
)");
}

TEST(Fuse, TransposesAroundAProductAreStrides) {
  EXPECT_EQ(kinds([](Sketch& s) {
              const Value a = s.transpose(s.input({s.n, 5, 2, 4}), {0, 2, 1, 3});
              const Value b = s.transpose(s.input({s.n, 7, 2, 4}), {0, 2, 3, 1});
              s.output(s.transpose(s.dot(a, b, {"bhmk", "bhkn", "bhmn"}), {0, 3, 1, 2}));
            }),
            "product");
  EXPECT_EQ(kinds([](Sketch& s) {
              const Value rows = s.reshape(s.transpose(s.input({s.n, 4, 5}), {0, 2, 1}), {s.n * 5, 4});
              s.output(s.dot(rows, s.weights({4, 3}), {"mk", "kn", "mn"}));
            }),
            "product");
}

TEST(Fuse, ANormalizationIsOneLoopWithWhatSurroundsIt) {
  EXPECT_EQ(kinds([](Sketch& s) {
              const Value x = s.add(s.gather(s.weights({10, 16}), s.input({s.n}, DType::int32), 0), s.weights({16}));
              s.output(s.mul(s.make(OpKind::layer_norm, Normalization{1, 1e-5}, {x}), s.weights({16})));
            }),
            "loop");
}

TEST(Fuse, LayersWriteStraightIntoTheirConcatenation) {
  const auto joining = [](int64_t channels) {
    return [channels](Sketch& s) {
      const Value x = s.input({s.n, 6, 6, 8});
      const Value doubled =
          s.conv_transpose(s.input({s.n, 3, 3, 8}), s.weights({2, 2, channels, 8}), window(2, 2, 0, 0), {6, 6});
      const Value inner = s.concat({doubled, conv(s, x, {3, 3, 8, channels}, window(2, 1, 1, 1))}, 3);
      s.output(s.concat({inner, conv(s, s.relu(inner), {1, 1, 2 * channels, channels})}, 3));
    };
  };
  EXPECT_EQ(kinds(joining(8)), "product convolution loop product");
  // Pieces of a sector are slow to write.
  EXPECT_EQ(kinds(joining(3)), "product convolution loop loop product loop");
}

TEST(Fuse, AResidualSumGoesToTheLaterConvolution) {
  EXPECT_EQ(kinds([](Sketch& s) {
              const Value x = s.input({s.n, 6, 6, 8});
              const Value shortcut = s.conv(x, s.weights({1, 1, 8, 8}), window(2, 1, 0, 0));
              s.output(s.relu(s.add(shortcut, s.conv(x, s.weights({3, 3, 8, 8}), window(2, 1, 1, 1)))));
            }),
            "product convolution");
}

TEST(Fuse, SplitsAxesInPlaceOfDividingIndices) {
  const Program program = fused([](Sketch& s) {
    s.output(s.reshape(s.transpose(s.reshape(s.input({s.n, 3, 5, 16}), {s.n, 3, 5, 2, 2, 4}), {0, 1, 3, 2, 4, 5}),
                       {s.n, 6, 10, 4}));
  });
  EXPECT_THAT(to_string(program), HasSubstr("over [3*n,2,5,8]\n    r0 = load b0 at 0+[80,8,16,1]"));
}

TEST(Fuse, WhatAHugeConstantReachesIsNotStoredAsHalves) {
  const auto stored_with = [](double fill) {
    return to_string(fused(
        [&](Sketch& s) {
          const Value scores = s.dot(s.input({4, 8}, DType::float32), s.weights({8, 8}), {"mk", "kn", "mn"});
          s.output(s.softmax(s.select(s.input({8}, DType::boolean), scores, s.like(scores, fill)), 1));
        },
        true));
  };
  EXPECT_THAT(stored_with(-1e9), HasSubstr("temporary float32"));
  EXPECT_THAT(stored_with(-100), Not(HasSubstr("temporary float32")));
}

}  // namespace
}  // namespace stoker::testing
