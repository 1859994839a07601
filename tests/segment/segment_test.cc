#include "segment/segment.h"

#include <gtest/gtest.h>

#include "base/text.h"
#include "ir/axes.h"
#include "ir/match.h"
#include "stoker/graph/verify.h"
#include "support/sketch.h"

namespace stoker::testing {
namespace {

// The segments, when the GPU takes everything but `sin`.
std::string segments_of(const Drawing& drawing, int least_gpu_ops = 1) {
  const auto assign = [](const Op& op) { return Assignment{op.kind() == OpKind::sin ? Site::cpu : Site::gpu}; };
  return join(segment(draw(drawing), assign, Site::gpu, least_gpu_ops), " | ", [](const Segment& piece) {
    verify(piece.graph);
    const auto ops = filtered(piece.graph.ops(), [](const Op* op) { return !is_free(*op); });
    return text("{}: {}", piece.site == Site::gpu ? "gpu" : "cpu",
                join(ops, " ", [](const Op* op) { return name_of(op->kind()); }));
  });
}

Value sine(Sketch& s, Value x) { return s.unary(OpKind::sin, x); }

TEST(Segment, ADetourThroughTheCpuSplitsTheGpusOps) {
  EXPECT_EQ(segments_of([](Sketch& s) {
              const Value x = s.exp(s.input({4}));
              s.output(s.add(x, sine(s, x)));
            }),
            "gpu: exp | cpu: sin | gpu: add");
}

TEST(Segment, WhatNeedNotWaitStillJoinsTheNetwork) {
  EXPECT_EQ(segments_of([](Sketch& s) {
              const Value numeric = s.relu(s.neg(s.input({4})));
              s.output(s.mul(numeric, sine(s, s.exp(s.input({4})))));
            }),
            "gpu: exp | cpu: sin | gpu: neg max mul");
}

TEST(Segment, ASmallPieceGoesToTheCpuUnlessItIsEverything) {
  EXPECT_EQ(segments_of([](Sketch& s) { s.output(s.relu(s.exp(s.neg(sine(s, s.exp(s.input({4}))))))); }, 3),
            "cpu: exp sin | gpu: neg exp max");
  EXPECT_EQ(segments_of([](Sketch& s) { s.output(s.exp(s.input({4}))); }, 3), "gpu: exp");
}

TEST(Segment, NoConstantOrBroadcastCrossesABorder) {
  const Graph graph = draw([](Sketch& s) {
    const Value weights = s.weights({8, 4});
    s.output(s.mul(s.broadcast_to(sine(s, s.add(s.input({4}), s.slice_axis(weights, 0, 0, 1))), {8, 4}), weights));
  });
  const auto assign = [](const Op& op) { return Assignment{op.kind() == OpKind::mul ? Site::gpu : Site::cpu}; };
  const std::vector<Segment> segments = segment(graph, assign, Site::gpu, 1);
  ASSERT_EQ(segments.size(), 2);
  ASSERT_EQ(segments[1].graph.inputs().size(), 1);
  EXPECT_EQ(segments[1].graph.inputs()[0].value.shape(), (Shape{1, 4}));
}

}  // namespace
}  // namespace stoker::testing
