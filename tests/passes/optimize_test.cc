#include "passes/optimize.h"

#include <cmath>
#include <numbers>

#include "base/convert.h"
#include "eval/evaluate.h"
#include "ir/axes.h"
#include "stoker/graph/print.h"
#include "stoker/graph/verify.h"
#include "support/sketch.h"
#include "support/tensors.h"

namespace stoker::testing {
namespace {

// The ops that are left, apart from those that cost nothing. The results must not have changed.
std::string optimized(const Drawing& drawing, bool layer_by_layer = false) {
  const Bindings sizes{{"n", 3}, {"m", 4}};
  Graph graph = draw(drawing);
  const std::vector<Tensor> inputs = inputs_for(graph, sizes);
  const std::vector<Tensor> before = evaluate(graph, inputs, sizes);
  layer_by_layer ? optimize_layer_by_layer(graph)
                 : optimize(graph, [](std::string_view /*pass*/, const Graph& current) { verify(current); });
  const std::vector<Tensor> after = evaluate(graph, inputs, sizes);
  for (std::size_t i = 0; i < before.size(); ++i) EXPECT_TRUE(is_close(after[i], before[i])) << to_string(graph);
  const auto costs = [](const Op* op) {
    return !contains(std::array{OpKind::constant, OpKind::broadcast, OpKind::reshape}, op->kind());
  };
  return join(filtered(graph.ops(), costs), " ", [](const Op* op) { return name_of(op->kind()); });
}

// The same for a graph of one input and one output.
std::string optimized(const Shape& shape, const std::function<Value(Sketch&, Value)>& function) {
  return optimized([&](Sketch& s) { s.output(function(s, s.input(shape))); });
}

Value matmul(Sketch& s, Value x, Value w) { return s.dot(x, w, {"mk", "kn", "mn"}); }

TEST(Simplify, FoldsConstantsAndDropsWhatChangesNothing) {
  EXPECT_EQ(
      optimized({4}, [](Sketch& s, Value x) { return s.add(s.scaled(s.neg(s.neg(x)), 1), s.exp(s.weights({4}))); }),
      "add");
  EXPECT_EQ(optimized({4}, [](Sketch& s, Value x) { return s.mul(s.exp(s.shifted(x, 0)), s.exp(x)); }), "exp mul");
  EXPECT_EQ(optimized({2, 3}, [](Sketch& s, Value x) { return s.transpose(s.relu(s.transpose(x, {1, 0})), {1, 0}); }),
            "max");
}

TEST(Simplify, FoldsAnImagesScaleIntoItsConvolutionForExport) {
  const auto normalized = [](double mean) {
    return [mean](Sketch& s) {
      const Value centred = s.sub(s.scaled(s.input({s.n, 6, 6, 3}), 0.25),
                                  s.constant(make_tensor(DType::float32, {3}, {mean, 0, -mean})));
      s.output(s.conv(s.div(centred, s.exp(s.weights({3}))), s.weights({3, 3, 3, 4}), window(2, 1, 1, 1)));
    };
  };
  EXPECT_EQ(optimized(normalized(0.5), true), "sub conv");
  EXPECT_EQ(optimized(normalized(0), true), "conv");
}

TEST(Simplify, KeepsACastThatRounds) {
  EXPECT_EQ(optimized({4}, [](Sketch& s, Value x) { return s.cast(s.cast(x, DType::float16), DType::float32); }),
            "cast cast");
  EXPECT_EQ(optimized({4}, [](Sketch& s, Value x) { return s.cast(s.cast(x, DType::float64), DType::float32); }), "");
}

TEST(Simplify, LeavesNoShapeArithmetic) {
  EXPECT_EQ(
      optimized([](Sketch& s) {
        s.output(s.scaled(s.reduce(Reducer::product, s.sizes(DType::int32, {2}, s.input({s.n, s.m}).shape()), {0}), 2));
      }),
      "sizes");
}

TEST(Simplify, ChannelsFirstLayersShareOnePairOfTransposes) {
  EXPECT_EQ(optimized({2, 4, 5, 5},
                      [](Sketch& s, Value x) {
                        for (int layer = 0; layer < 2; ++layer) {
                          x = s.transpose(
                              s.conv(s.transpose(x, {0, 2, 3, 1}), s.weights({3, 3, 4, 4}), window(2, 1, 1, 1)),
                              {0, 3, 1, 2});
                          x = s.relu(s.add(x, s.weights({4, 1, 1})));
                        }
                        return x;
                      }),
            "transpose conv max conv max transpose");
}

TEST(Affine, BatchNormAndPaddingFoldIntoAConvolution) {
  EXPECT_EQ(optimized({Dim::symbol("n"), 6, 6, 3},
                      [](Sketch& s, Value x) {
                        x = s.conv(s.pad(x, {{0, 1, 0, 0}, {0, 1, 2, 0}}, s.like(x, 0)), s.weights({3, 3, 3, 4}),
                                   window(2, 2, 0, 0));
                        return s.add(s.div(s.sub(x, s.weights({4})), s.shifted(s.weights({1, 1, 1, 4}), 2)),
                                     s.weights({4}));
                      }),
            "conv");
}

TEST(Affine, OnlyWhatVariesAlongTheFeaturesFolds) {
  const auto scaled_by = [](const Extents& shape) {
    return optimized({4, 4},
                     [&](Sketch& s, Value x) { return s.mul(matmul(s, x, s.weights({4, 4})), s.weights(shape)); });
  };
  EXPECT_EQ(scaled_by({4}), "dense");
  EXPECT_EQ(scaled_by({}), "dense");
  EXPECT_EQ(scaled_by({4, 1}), "dense mul");
}

TEST(Affine, PaddingNeverSeesAShiftedValue) {
  EXPECT_EQ(
      optimized({1, 5, 2},
                [](Sketch& s, Value x) { return s.conv(s.shifted(x, 1), s.weights({3, 2, 2}), window(1, 1, 1, 1)); }),
      "add conv");
  const auto pooled = [](Sketch& s, Value x) {
    return s.pool(s.pad(x, {{0, 1, 0}, {0, 1, 0}}, s.like(x, 0)), {Reducer::max, {2}, window(1, 1, 0, 0)});
  };
  EXPECT_EQ(optimized({1, 5, 2}, pooled), "pad pool");
  EXPECT_EQ(optimized({1, 5, 2}, [&](Sketch& s, Value x) { return pooled(s, s.relu(x)); }), "max pool");
}

TEST(Affine, OfAnAverageAndAPointwiseLayerTheOneThatShrinksGoesFirst) {
  const auto averaged = [](Sketch& s, Value x, int64_t stride) {
    return s.pool(x, {Reducer::mean, {3, 3}, window(2, stride, 1, 1)});
  };
  const Shape image{2, 6, 6, 8};
  EXPECT_EQ(optimized(image, [&](Sketch& s, Value x) { return averaged(s, conv(s, x, {1, 1, 8, 4}), 2); }),
            "pool conv");
  EXPECT_EQ(optimized(image, [&](Sketch& s, Value x) { return conv(s, averaged(s, x, 1), {1, 1, 8, 4}); }),
            "conv pool");
  EXPECT_EQ(optimized(image, [&](Sketch& s, Value x) { return conv(s, averaged(s, x, 1), {1, 1, 8, 16}); }),
            "pool conv");
}

TEST(Products, ConstantWeightsStayDenseThroughBroadcasts) {
  EXPECT_EQ(optimized({3, 5, 4},
                      [](Sketch& s, Value x) {
                        return s.dot(x, s.broadcast_to(s.weights({6, 4}), {3, 6, 4}), {"bmk", "bnk", "bmn"});
                      }),
            "dense");
  EXPECT_EQ(optimized({3, 5, 4},
                      [](Sketch& s, Value x) {
                        return s.add(s.dot(x, s.weights({4, 2, 3}), {"abc", "cde", "abde"}), s.weights({2, 3}));
                      }),
            "dense");
}

TEST(Products, SiblingsBecomeOneProduct) {
  EXPECT_EQ(optimized({3, 4},
                      [](Sketch& s, Value x) {
                        const Value first = s.add(matmul(s, x, s.weights({4, 8})), s.weights({8}));
                        return s.mul(first, matmul(s, x, s.weights({4, 8})));
                      }),
            "dense slice slice mul");
}

TEST(Recognize, ActivationsHoweverTheyAreWritten) {
  constexpr double root2 = std::numbers::sqrt2;
  EXPECT_EQ(optimized({2, 5}, [](Sketch& s, Value x) { return s.mul(s.unary(OpKind::logistic, x), x); }), "swish");
  EXPECT_EQ(optimized({2, 5},
                      [](Sketch& s, Value x) {
                        return s.scaled(s.mul(x, s.shifted(s.unary(OpKind::erf, s.div(x, s.like(x, root2))), 1)), 0.5);
                      }),
            "gelu");
  EXPECT_EQ(optimized({2, 5},
                      [](Sketch& s, Value x) {
                        return s.mul(s.scaled(x, 0.5), s.unary(OpKind::erfc, s.scaled(s.neg(x), 1 / root2)));
                      }),
            "gelu");
  EXPECT_EQ(optimized({2, 5},
                      [](Sketch& s, Value x) {
                        const Value cubic = s.add(x, s.scaled(s.binary(OpKind::pow, x, s.like(x, 3)), 0.044715));
                        return s.mul(x,
                                     s.scaled(s.shifted(s.unary(OpKind::tanh, s.scaled(cubic, 0.7978845608)), 1), 0.5));
                      }),
            "gelu_tanh");
  EXPECT_EQ(
      optimized({2, 5}, [](Sketch& s, Value x) { return s.mul(x, s.unary(OpKind::logistic, s.scaled(x, 1.702))); }),
      "mul logistic mul");
}

TEST(Recognize, SoftmaxOverAnyAxis) {
  EXPECT_EQ(optimized({2, 5, 3},
                      [](Sketch& s, Value x) {
                        const Value powers = s.exp(s.sub(x, s.reduce_keeping(Reducer::max, x, {1})));
                        return s.div(powers, s.reduce_keeping(Reducer::sum, powers, {1}));
                      }),
            "softmax");
}

std::string normalized(const Shape& shape, const Axes& axes, bool as_tensorflow) {
  return optimized(shape, [&](Sketch& s, Value x) {
    const Value mean = s.reduce_keeping(Reducer::mean, x, axes);
    const Value centred = s.sub(x, mean);
    const Value variance = s.shifted(s.reduce_keeping(Reducer::mean, s.mul(centred, centred), axes), 1e-3);
    if (!as_tensorflow)
      return s.add(s.mul(s.div(centred, s.unary(OpKind::sqrt, variance)), s.weights({4})), s.weights({4}));
    const Value factor = s.mul(s.unary(OpKind::rsqrt, variance), s.weights({4}));
    return s.add(s.mul(x, factor), s.sub(s.weights({4}), s.mul(mean, factor)));
  });
}

TEST(Recognize, LayerNormOverTheLastAxesAlone) {
  for (const bool as_tensorflow : {false, true}) {
    EXPECT_EQ(normalized({Dim::symbol("n"), 4, 4}, {2}, as_tensorflow), "layer_norm mul add");
    EXPECT_EQ(normalized({1, 4, 4}, {2}, as_tensorflow), "layer_norm mul add");
    EXPECT_EQ(normalized({4, 4, 4}, {0, 1, 2}, as_tensorflow), "layer_norm mul add");
    EXPECT_EQ(normalized({4, 4, 4}, {1}, as_tensorflow).find("layer_norm"), std::string::npos);
  }
}

TEST(Recognize, AttentionAbsorbsItsTransposes) {
  EXPECT_EQ(optimized([](Sketch& s) {
              const auto heads = [&] { return s.transpose(s.input({s.n, s.m, 2, 8}), {0, 2, 1, 3}); };
              const Value query = s.scaled(heads(), 0.35);
              const Value scores = s.dot(query, s.transpose(heads(), {0, 1, 3, 2}), {"bhmk", "bhkn", "bhmn"});
              const Value weights = s.softmax(s.add(scores, s.input({s.n, 1, 1, s.m})), 3);
              s.output(s.transpose(s.dot(weights, heads(), {"bhmk", "bhkn", "bhmn"}), {0, 2, 1, 3}));
            }),
            "attention");
}

// As Hugging Face's DistilBERT, BART and DeBERTa write it, and Keras 3.13.
TEST(Recognize, AttentionInOtherSpellings) {
  const auto attention_with = [](const std::function<Value(Sketch&, Value)>& weigh) {
    return optimized([&](Sketch& s) {
      const auto heads = [&] { return s.input({s.n, 2, s.m, 8}); };
      s.output(s.dot(weigh(s, s.dot(heads(), heads(), {"bhmk", "bhnk", "bhmn"})), heads(), {"bhmk", "bhkn", "bhmn"}));
    });
  };
  EXPECT_EQ(attention_with([](Sketch& s, Value scores) {
              return s.softmax(s.shifted(s.scaled(s.sub(scores, s.input({s.n, 1, 1, s.m})), 0.5), 1e-9), 3);
            }),
            "mul attention");
  EXPECT_EQ(attention_with([](Sketch& s, Value scores) {
              return s.reshape(s.softmax(s.shifted(s.reshape(scores, {s.n * 2, s.m, s.m}), 1e-9), 2), scores.shape());
            }),
            "attention");
  EXPECT_EQ(attention_with([](Sketch& s, Value scores) {
              const Value hidden = s.broadcast_to(s.input({s.n, 1, s.m, 1}, DType::boolean), scores.shape());
              const Value weights = s.softmax(s.select(hidden, s.like(scores, -INFINITY), scores), 3);
              return s.select(hidden, s.like(scores, 0), weights);
            }),
            "logical_not attention");
  for (const bool is_same_mask : {true, false}) {
    const std::string ops = attention_with([&](Sketch& s, Value scores) {
      const Value mask = s.input({s.n, 1, 1, s.m}, DType::boolean);
      const Value factor = s.cast(is_same_mask ? mask : s.transpose(mask, {0, 1, 3, 2}), DType::float32);
      return s.mul(s.softmax(s.select(mask, scores, s.like(scores, -1e9)), 3), factor);
    });
    EXPECT_EQ(ops == "attention", is_same_mask) << ops;
  }
}

TEST(Simplify, OnlyASmallShiftBeforeASoftmaxIsDropped) {
  EXPECT_EQ(optimized({2, 3}, [](Sketch& s, Value x) { return s.softmax(s.shifted(x, 1e-9), 1); }), "softmax");
  EXPECT_EQ(optimized({2, 3}, [](Sketch& s, Value x) { return s.softmax(s.shifted(x, -1e9), 1); }), "add softmax");
}

TEST(Simplify, ATableOfDoublesIsStoredAsItIsRead) {
  EXPECT_EQ(optimized([](Sketch& s) {
              const Value rows = s.gather(s.weights({10, 3}, DType::float64), s.input({s.n}, DType::int32), 0);
              s.output(s.cast(rows, DType::float32));
            }),
            "gather");
}

TEST(Simplify, EqualHostOpsAreMergedIfTheyArePure) {
  const auto twice = [](bool is_pure, double second_setting) {
    return optimized([&](Sketch& s) {
      const Value x = s.input({s.n});
      for (const double setting : {1.0, second_setting}) {
        const HostKernel copy = [](std::span<const Tensor> inputs) { return std::vector{inputs[0]}; };
        s.output(s.opaque(OpKind::host, HostCall{"copy", {{"setting", floats({}, {setting})}}, copy, is_pure}, {x},
                          {x.type()})[0]);
      }
    });
  };
  EXPECT_EQ(twice(true, 1), "host");
  EXPECT_EQ(twice(true, 2), "host host");
  EXPECT_EQ(twice(false, 1), "host host");
}

TEST(Branches, OnlyLightOnesThatCannotFailBecomeSelects) {
  using Side = std::function<Value(Sketch&, Value)>;
  const auto chosen = [](int64_t index, const Side& first) {
    return optimized([&](Sketch& s) {
      const Value x = s.input({s.n, 4}, DType::int32);
      Branches branches;
      for (const Side& side : {first, Side([](Sketch& c, Value y) { return c.neg(y); })}) {
        branches.regions.push_back(
            std::make_shared<const Graph>(draw([&](Sketch& c) { c.output(side(c, c.input(x.shape(), x.dtype()))); })));
      }
      // n is 3.
      const Value chooser = s.size(DType::int32, s.n - 3 + index);
      s.output(s.opaque(OpKind::branch, branches, {chooser, x}, {x.type()})[0]);
    });
  };
  for (const int64_t index : {-1, 0, 1, 2})
    EXPECT_EQ(chosen(index, [](Sketch& c, Value y) { return c.mul(y, y); }), "sizes neg mul equal select");
  EXPECT_EQ(chosen(1, [](Sketch& c, Value y) { return c.binary(OpKind::floor_div, y, c.sub(y, y)); }), "sizes branch");
}

}  // namespace
}  // namespace stoker::testing
