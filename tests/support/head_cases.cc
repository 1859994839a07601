#include <cmath>
#include <numeric>
#include "ir/axes.h"
#include "support/cases.h"
#include "support/tensors.h"

namespace stoker::testing {
namespace {

Value dense(Sketch& s, Value x, int64_t width) {
  return s.add(s.dot(x, s.scaled(s.weights({x.dim(-1).value(), width}), 0.3),
                     {x.rank() == 2 ? "ak" : "abk", "kn", x.rank() == 2 ? "an" : "abn"}),
               s.weights({width}));
}

void dense_layers(Sketch& s) {
  const Value hidden = s.relu(dense(s, s.input({s.n, s.m, 13}), 40));
  const Value widened = s.unary(OpKind::gelu, dense(s, hidden, 72));
  const Value residual = s.relu(s.add(dense(s, widened, 40), hidden));
  s.output(s.unary(OpKind::tanh, dense(s, s.reshape(s.slice_axis(residual, 1, 0, 1), {s.n, 40}), 10)));
  s.output(dense(s, s.unary(OpKind::swish, dense(s, residual, 6)), 1));
}

void epilogues(Sketch& s) {
  const Value x = s.input({s.n, s.m, 16});
  const Value y = dense(s, x, 24);
  s.output(s.mul(y, s.min(s.relu(s.shifted(y, 3)), s.like(y, 6))));
  s.output(s.mul(s.unary(OpKind::logistic, dense(s, x, 24)), s.input({s.n, 1, 24})));
  s.output(s.less(s.relu(dense(s, s.input({2, 16}), 8)), s.scalar(DType::float32, -1)));
  s.output(s.sub(s.input({s.m, 2, 4}), s.reshape(s.relu(dense(s, x, 8)), {s.n, s.m, 2, 4})));
}

// Large enough for Winograd's method, with tiles that hang over each edge.
void wide_images(Sketch& s) {
  const Value x = s.input({s.n, 15, 14, 16});
  s.output(s.relu(s.add(conv(s, x, {3, 3, 16, 16}, window(2, 1, 1, 1)), x)));
  s.output(s.unary(OpKind::swish, conv(s, s.input({1, 17, 16, 16}), {3, 3, 16, 32}, window(2, 1, 2, 0))));
}

// Pixels of one, two and five planes in a halo, a stem, several slices of weights, and patches that hang over.
void few_channels(Sketch& s) {
  s.output(conv(s, s.input({s.n, 17, 19, 3}), {8, 8, 3, 16}, window(2, 8, 0, 0)));
  s.output(conv(s, s.input({s.n, 12, 21, 3}), {2, 7, 3, 16}, window(2, 4, 1, 2)));
  s.output(s.relu(conv(s, s.input({s.n, 31, 29, 3}), {5, 5, 3, 24}, window(2, 2, 2, 2))));
  s.output(conv(s, s.input({s.n, 16, 15, 128}), {2, 1, 128, 32}, window(2, 1, 0, 0)));
  s.output(conv(s, s.input({s.n, 8, 16, 80}), {2, 2, 80, 40}, window(2, 1, 1, 1, 2)));
  s.output(conv(s, s.input({s.n, 8, 8, 32}), {1, 3, 32, 192}, {{1, 1}, {1, 1}, {{0, 1}, {0, 1}}}));
}

void deep_and_wide(Sketch& s) {
  s.output(dense(s, s.input({s.n, 1096}), 24));
  s.output(s.relu(dense(s, s.input({150, 136}), 144)));
}

void transposed_products(Sketch& s) {
  const Value a = s.input({s.n, 24, 16});
  const Value b = s.input({s.n, 16, 8});
  s.output(s.dot(a, b, {"amk", "akn", "amn"}));
  s.output(s.dot(a, a, {"amk", "ank", "amn"}));
  s.output(s.dot(s.transpose(a, {0, 2, 1}), s.input({s.n, 24, s.m}), {"amk", "akn", "amn"}));
  s.output(s.transpose(s.dot(a, b, {"amk", "akn", "amn"}), {2, 0, 1}));
  s.output(s.dot(a, s.exp(a), {"amk", "amk", "a"}));
  s.output(s.dot(s.input({5}), s.input({7}), {"a", "b", "ab"}));
}

void broadcast_products(Sketch& s) {
  const Value x = s.input({s.n, 1, 5, 8});
  s.output(s.dot(x, s.input({1, 3, 8, 4}), {"abmk", "abkn", "abmn"}));
  s.output(s.dot(x, s.weights({3, 8, 4}), {"abmk", "bkn", "abmn"}));
  s.output(s.dot(s.weights({6, 5}), x, {"pm", "abmk", "abpk"}));
  s.output(s.dot(s.input({s.n, 8, 5}), s.weights({8, 12}), {"akm", "kn", "amn"}));
  s.output(s.dot(s.input({s.n, 4, 3, 6}), s.weights({6, 4, 7}), {"ajmk", "kjn", "amn"}));
  s.output(s.dot(s.input({s.n, s.m, 2, 8}), s.input({s.n, 7, 2, 8}), {"athd", "ashd", "ahts"}));
}

void other_dtypes(Sketch& s) {
  for (const DType dtype : {DType::int32, DType::float64, DType::float16, DType::bfloat16}) {
    s.output(s.dot(s.input({s.n, 16}, dtype), s.weights({16, 8}, dtype), {"mk", "kn", "mn"}));
    s.output(s.conv(s.input({s.n, 5, 5, 4}, dtype), s.weights({3, 3, 2, 6}, dtype), window(2, 2, 1, 1),
                    s.weights({6}, dtype)));
    s.output(s.pool(s.input({s.n, 5, 5, 4}, dtype), {Reducer::max, {2, 2}, window(2, 2, 0, 1)}));
  }
}

void residual_block(Sketch& s) {
  const Value image = s.pad(s.input({s.n, 12, 12, 3}), {{0, 3, 3, 0}, {0, 3, 3, 0}}, s.scalar(DType::float32, 0));
  const Value stem = s.relu(conv(s, image, {7, 7, 3, 16}, window(2, 2, 0, 0)));
  const Value inner = s.relu(conv(s, stem, {3, 3, 16, 16}, window(2, 1, 1, 1)));
  const Value sum = s.relu(s.add(conv(s, inner, {3, 3, 16, 16}, window(2, 1, 1, 1)), stem));
  s.output(s.add(conv(s, sum, {1, 1, 16, 24}, window(2, 2, 0, 0)), conv(s, inner, {3, 3, 16, 24}, window(2, 2, 0, 1))));
}

void odd_convolutions(Sketch& s) {
  const Value x = s.input({s.n, s.m + 6, 7, 8});
  s.output(conv(s, x, {3, 2, 8, 5}, window(2, 1, 2, 1, 2)));
  s.output(conv(s, x, {3, 3, 4, 16}, window(2, 2, 1, 1)));
  s.output(s.conv(x, s.input({2, 2, 8, 8}), window(2, 1, 0, 1)));
  s.output(conv(s, s.input({s.n, 9, 1}), {3, 1, 4}, window(1, 1, 2, 0)));
  s.output(conv(s, s.input({s.n, 4, 5, 4, 3}), {2, 3, 2, 3, 8}, window(3, 2, 0, 1)));
}

void depthwise(Sketch& s) {
  const Value x = s.relu(conv(s, s.input({s.n, 9, s.m + 6, 8}), {1, 1, 8, 24}, window(2, 1, 0, 0)));
  const Value y = s.unary(OpKind::swish, conv(s, x, {3, 3, 1, 24}, window(2, 1, 1, 1)));
  const Value squeezed = s.reduce_keeping(Reducer::mean, y, {1, 2});
  const Value gate = s.unary(OpKind::logistic, conv(s, s.relu(conv(s, squeezed, {1, 1, 24, 6}, window(2, 1, 0, 0))),
                                                    {1, 1, 6, 24}, window(2, 1, 0, 0)));
  s.output(s.add(conv(s, s.mul(y, gate), {5, 5, 1, 24}, window(2, 1, 2, 2)), x));
  s.output(conv(s, x, {5, 5, 1, 24}, window(2, 2, 1, 2)));
  s.output(conv(s, x, {3, 3, 1, 24}, window(2, 1, 2, 2, 2)));
  s.output(conv(s, s.input({s.n, 6, 6, 3}), {3, 3, 1, 6}, window(2, 1, 1, 1)));
  s.output(conv(s, s.input({s.n, 6, 6, 3}), {3, 3, 1, 3}, window(2, 1, 0, 0)));
  s.output(conv(s, s.input({1, 3, 15, 88}), {2, 7, 1, 88}, window(2, 1, 3, 3)));
  s.output(conv(s, s.input({s.n, 21, 1, 12}), {3, 1, 1, 12}, window(2, 2, 0, 0)));
}

// A normalization and a gate, each before a narrow product whose depth fills no step.
void prologues(Sketch& s) {
  const Value x = s.relu(dense(s, s.input({s.n, s.m + 72, 8}), 72));
  s.output(dense(s, s.relu(s.add(s.mul(x, s.weights({72})), s.weights({72}))), 32));
  s.output(dense(s, s.mul(x, s.unary(OpKind::logistic, s.input({s.n, 1, 72}))), 24));
}

void pools(Sketch& s) {
  const Value x = s.input({s.n, s.m + 6, 8, 16});
  s.output(s.pool(x, {Reducer::max, {3, 3}, window(2, 2, 1, 1)}));
  s.output(s.relu(s.pool(x, {Reducer::mean, {3, 2}, window(2, 1, 1, 1)})));
  s.output(s.pool(s.input({s.n, 4, 4, 4, 1}), {Reducer::mean, {2, 2, 2}, window(3, 2, 0, 0)}));
}

void transposed_convolutions(Sketch& s) {
  const Value x = s.input({s.n, 3, 4, 8});
  const Value doubled = s.add(s.conv_transpose(x, s.weights({2, 2, 8, 8}), window(2, 2, 0, 0), {6, 8}), s.weights({8}));
  s.output(s.concat({doubled, s.input({s.n, 6, 8, 8})}, 3));
  s.output(s.relu(s.conv_transpose(x, s.weights({3, 3, 5, 8}), window(2, 2, 0, 1), {6, 8})));
}

// A batch norm that comes before its layer, on dense rows, on rows within a concatenation, and on one row repeated.
void normalized_inputs(Sketch& s) {
  const auto normalized = [&](Value x) {
    const Extents channels{x.dim(-1).value()};
    return s.add(s.mul(x, s.weights(channels)), s.weights(channels));
  };
  const Value first = conv(s, s.input({s.n, 23, 21, 8}), {1, 1, 8, 40});
  const Value two = s.concat({first, conv(s, s.relu(normalized(first)), {1, 1, 40, 24})}, 3);
  s.output(conv(s, s.min(s.relu(normalized(two)), s.like(two, 6)), {3, 3, 64, 8}, window(2, 1, 1, 1)));
  s.output(normalized(s.input({s.m, 17})));
  s.output(s.relu(normalized(s.broadcast_to(s.input({1, 16}), {s.m, 16}))));
}

// Angles of hundreds of radians, which neither 16 bits nor TF32 would hold. And another product that sums one term.
void rotary_embedding(Sketch& s) {
  const Value positions = s.cast(s.iota(DType::int32, {s.m * 50}, 0), DType::float32);
  const Value angles = s.dot(positions, s.weights({8}), {"t", "f", "tf"});
  s.output(s.mul(dense(s, s.input({s.m * 50, 8}), 16), s.unary(OpKind::cos, s.concat({angles, angles}, 1))));
  s.output(s.dot(s.input({s.n, 3, 1}), s.input({1, s.m, s.n}), {"bik", "kjb", "ibj"}));
}

// Two of Inception's modules, with more branches than a GPU has lanes.
void branches(Sketch& s) {
  Value x = s.relu(conv(s, s.input({s.n, 6, 6, 16}), {1, 1, 16, 80}));
  for (int module = 0; module < 2; ++module) {
    Values ends;
    for (const int length : {1, 3, 2, 2, 1}) {
      Value y = s.relu(conv(s, x, {1, 1, 80, 16}));
      for (int layer = 1; layer < length; ++layer) y = s.relu(conv(s, y, {3, 3, 16, 16}, window(2, 1, 1, 1)));
      ends.push_back(y);
    }
    x = s.concat(ends, 3);
  }
  s.output(conv(s, x, {1, 1, 80, 8}));
}

// Every kind of kernel writes into a concatenation, which is in turn part of others, and read from there.
void growing_features(Sketch& s) {
  const Value x = s.input({s.n, 14, 14, 16});
  const Value first = s.relu(conv(s, x, {3, 3, 16, 16}, window(2, 1, 1, 1)));
  const Value two =
      s.concat({first, conv(s, s.relu(s.mul(first, s.weights({16}))), {3, 3, 1, 16}, window(2, 1, 1, 1))}, 3);
  const Value narrowed = conv(s, s.pool(s.exp(x), {Reducer::mean, {3, 3}, window(2, 1, 1, 1)}), {1, 1, 16, 8});
  const Value all =
      s.concat({two, conv(s, s.relu(s.shifted(two, 1)), {1, 1, 32, 16}), s.softmax(x, 3), first, narrowed}, 3);
  s.output(s.pool(conv(s, s.relu(all), {1, 1, 88, 16}), {Reducer::mean, {2, 2}, window(2, 2, 0, 0)}));
  const Value small = s.relu(conv(s, x, {7, 7, 16, 16}, window(2, 7, 0, 0)));
  const Value doubled = s.conv_transpose(small, s.weights({2, 2, 16, 16}), window(2, 2, 0, 0), {4, 4});
  const Value skip = s.relu(conv(s, x, {2, 2, 16, 16}, window(2, 4, 0, 0)));
  s.output(conv(s, s.concat({doubled, skip}, 3), {3, 3, 32, 8}, window(2, 1, 1, 1)));
  s.output(s.pool(skip, {Reducer::max, {2, 2}, window(2, 2, 0, 0)}));
  s.output(s.concat({dense(s, s.input({s.n, 8}), 16), s.exp(s.input({s.m, 16}))}, 0));
}

// Small whole numbers, so that sums are exact and no rounding can fall either way.
Value whole_weights(Sketch& s, Extents shape, float largest) {
  Tensor weights = random_tensor(DType::float32, shape, static_cast<int>(shape.back()));
  for (float& weight : weights.values<float>()) weight = std::round(weight * largest);
  return s.constant(weights);
}

// Inputs of 255 against weights of 127 would saturate an instruction that sums pairs in 16 bits.
void int8_layers(Sketch& s) {
  const auto layer = [&](Value x, const Extents& filter, const Window& form) {
    return s.add(s.scaled(s.conv(x, whole_weights(s, filter, 127), form), 1.0 / 2048),
                 whole_weights(s, {filter.back()}, 20));
  };
  const auto levels = [&](Value x) { return s.unary(OpKind::round_uint8, x); };
  const Value x = levels(s.scaled(s.input({s.n, 10, 9, 32}), 512));
  const Value inner = levels(layer(x, {3, 3, 32, 64}, window(2, 1, 1, 1)));
  const Value sum = levels(s.add(layer(inner, {1, 1, 64, 32}, window(2, 1, 0, 0)), s.scaled(x, 0.5)));
  const Value pooled = s.pool(s.concat({sum, inner}, 3), {Reducer::max, {3, 3}, window(2, 2, 1, 1)});
  s.output(s.unary(OpKind::round_int8, layer(pooled, {2, 2, 96, 20}, window(2, 2, 0, 1))));
  s.output(layer(levels(s.scaled(s.input({s.n, 7, 9, 3}), 200)), {3, 3, 3, 16}, window(2, 2, 1, 1)));
  s.output(layer(levels(s.scaled(s.input({s.n, 7, 9, 1}), 200)), {2, 2, 1, 8}, window(2, 1, 1, 1, 2)));
  s.output(layer(levels(s.input({1, 3, 3, 6})), {1, 1, 6, 5}, window(2, 1, 0, 0)));
}

void products_of_levels(Sketch& s, OpKind rounding) {
  const auto levels = [&](const Shape& shape) {
    return s.unary(rounding, s.unary(OpKind::floor, s.scaled(s.input(shape), 8)));
  };
  const Value x = levels({70, 528});
  s.output(s.unary(OpKind::gelu, s.scaled(s.dense(x, whole_weights(s, {528, 240}, 4)), 1.0 / 256)));
  s.output(s.add(s.scaled(s.dense(levels({s.n, 96}), whole_weights(s, {96, 16}, 4)), 0.125), s.weights({16})));
}

// As Keras writes it: three projections, a mask that hides some rows entirely, and a score far below float16's range.
void masked_attention(Sketch& s, bool zeroes) {
  const Value x = s.input({s.n, s.m, 16});
  const auto heads = [&] { return s.reshape(dense(s, x, 32), {s.n, s.m, 2, 16}); };
  const Value query = heads();
  const Value key = heads();
  const Value mask = s.less(s.input({s.n, 1, s.m, s.m}), s.scalar(DType::float32, -0.3));
  const Value scores = s.scaled(s.dot(query, key, {"BTNH", "BSNH", "BNTS"}), 0.25);
  Value weights = s.softmax(s.select(mask, scores, s.like(scores, zeroes ? -HUGE_VAL : -2.38e38)), 3);
  if (zeroes) weights = s.select(mask, weights, s.like(weights, 0));
  s.output(dense(s, s.reshape(s.dot(weights, heads(), {"BNTS", "BSNH", "BTNH"}), {s.n, s.m, 32}), 16));
}

// Grouped queries, head sizes that fill no fragment, more keys than one tile holds, and a mask that is added.
void biased_attention(Sketch& s) {
  const Value scores = s.dot(s.input({s.n, 2, 3, 70, 20}), s.input({s.n, 2, 75, 20}), {"agqtd", "agsd", "agqts"});
  const Value bias = s.scaled(s.cast(s.input({s.n, 1, 1, 1, 75}, DType::boolean), DType::float32), -1e9);
  s.output(s.dot(s.softmax(s.add(scores, bias), 4), s.input({s.n, 2, 75, 10}), {"agqts", "agse", "agqte"}));
}

// Without a mask, and with one that hides a few keys from all queries.
void plain_attention(Sketch& s) {
  const auto scores_of = [&](int64_t depth) {
    return s.scaled(s.dot(s.input({s.n, 100, depth}), s.input({s.n, s.m, depth}), {"atd", "asd", "ats"}), 0.5);
  };
  const Dot weighted{"ats", "ase", "ate"};
  s.output(s.dot(s.softmax(scores_of(64), 2), s.input({s.n, s.m, 32}), weighted));
  const Value scores = scores_of(32);
  const Value mask = s.less(s.input({s.n, 1, s.m}), s.scalar(DType::float32, 0.98));
  s.output(s.dot(s.softmax(s.select(mask, scores, s.like(scores, -1e9)), 2), s.input({s.n, s.m, 64}), weighted));
}

// The scores are stored on their way to a softmax that is no attention, with every one of them masked.
void huge_constants(Sketch& s) {
  const Value x = s.input({s.n, 8, 16});
  const Value scores =
      s.add(s.dot(x, x, {"atd", "asd", "ats"}), s.scaled(s.shifted(s.relu(s.input({s.n, 8, 1})), 1), -1e12));
  s.output(s.softmax(scores, 2));
  s.output(s.dot(x, s.scaled(s.weights({16, 8}), 1e6), {"atd", "dn", "atn"}));
}

// The squares are far beyond float16.
void norm_of_thousands(Sketch& s) {
  const Value x = s.scaled(dense(s, s.input({s.n, 16}), 32), 4000);
  const Value centered = s.sub(x, s.reduce_keeping(Reducer::mean, x, {1}));
  const Value variance = s.reduce_keeping(Reducer::mean, s.mul(centered, centered), {1});
  s.output(dense(s, s.mul(centered, s.unary(OpKind::rsqrt, s.shifted(variance, 1e-6))), 8));
}

// `step` gets a sketch of the cell, the parts of the state and a step of `sequences`, and gives the next parts.
Value recurrence(Sketch& s, const Extents& widths, const Values& sequences,
                 const std::function<Values(Sketch&, Values)>& step) {
  Graph cell = draw([&](Sketch& c) {
    Values inputs;
    for (const int64_t width : widths) inputs.push_back(c.input({c.n, width}));
    for (const Value x : sequences) inputs.push_back(c.input(part(x.shape(), 1), x.dtype()));
    for (const Value next : step(c, inputs)) c.output(next);
  });
  const Value first = s.input({s.n, std::reduce(widths.begin(), widths.end())});
  return s.make(OpKind::recurrence,
                Recurrence{std::make_shared<const Graph>(std::move(cell)), static_cast<int>(sequences.size())},
                joined(Values{first}, sequences), {DType::float32, joined(Shape{s.m + 1}, first.shape())});
}

Value times(Sketch& c, Value x, int64_t width, double scale = 1) {
  Tensor weights = random_tensor(DType::float32, {x.dim(1).value(), width}, static_cast<int>(width));
  for (float& weight : weights.values<float>()) weight *= static_cast<float>(scale);
  return c.dense(x, c.constant(weights));
}

void masked_lstm(Sketch& s) {
  const Value projected = s.transpose(dense(s, s.input({s.n, s.m, 8}), 80), {1, 0, 2});
  const Value history = recurrence(
      s, {20, 20}, {s.reverse(projected, {0}), s.input({s.m, s.n, 1}, DType::boolean)}, [](Sketch& c, Values in) {
        const Value sums = c.add(c.add(times(c, in[0], 80, 0.3), in[2]), c.weights({80}));
        const auto gate = [&](OpKind kind, int64_t number) {
          return c.unary(kind, c.slice_axis(sums, 1, 20 * number, 20));
        };
        const Value cell =
            c.add(c.mul(gate(OpKind::logistic, 1), in[1]), c.mul(gate(OpKind::logistic, 0), gate(OpKind::tanh, 2)));
        return Values{c.select(in[3], c.mul(gate(OpKind::logistic, 3), c.unary(OpKind::tanh, cell)), in[0]), cell};
      });
  s.output(history);
}

// Its state fills whole vectors, and is all that one unit needs of the others.
void plain_gru(Sketch& s) {
  s.output(recurrence(s, {24}, {s.input({s.m, s.n, 24})}, [](Sketch& c, Values in) {
    const Value sums = times(c, in[0], 48, 0.3);
    const Value kept = c.unary(OpKind::logistic, c.slice_axis(sums, 1, 0, 24));
    const Value candidate = c.unary(OpKind::tanh, c.add(c.slice_axis(sums, 1, 24, 24), in[1]));
    return Values{c.add(candidate, c.mul(kept, c.sub(in[0], candidate)))};
  }));
}

// A product reads what no product made, gates mix units, parts differ in width, and one is only passed on.
void staged_cell(Sketch& s) {
  s.output(recurrence(s, {5, 3, 5}, {s.input({s.m, s.n, 5})}, [](Sketch& c, Values in) {
    const Value gates = c.unary(OpKind::logistic, times(c, c.mul(in[0], in[3]), 10));
    const Value candidate = c.unary(OpKind::tanh, times(c, c.mul(c.slice_axis(gates, 1, 0, 5), in[2]), 5));
    const Value next = c.mul(c.slice_axis(gates, 1, 5, 5), c.reverse(candidate, {1}));
    return Values{next, c.unary(OpKind::tanh, c.add(times(c, next, 3), times(c, in[1], 3))), in[0]};
  }));
}

// Its weights are too many for a GPU's blocks to keep.
void wide_cell(Sketch& s) {
  s.output(recurrence(s, {1500, 4}, {}, [](Sketch& c, Values in) {
    return Values{in[0], c.unary(OpKind::tanh, times(c, in[0], 4, 0.05))};
  }));
}

}  // namespace

std::vector<Case> head_cases() {
  const std::vector<Bindings> once{{{"n", 2}, {"m", 5}}};
  return {
      {"dense_layers", dense_layers},
      {"epilogues", epilogues},
      {"deep_and_wide", deep_and_wide, once, "", true},
      {"transposed_products", transposed_products},
      {"broadcast_products", broadcast_products},
      {"other_dtypes", other_dtypes, once},
      {"residual_block", residual_block, once, "", true},
      {"odd_convolutions", odd_convolutions, once},
      {"wide_images", wide_images, once},
      {"few_channels", few_channels, {{{"n", 3}}, {{"n", 1}}}},
      {"depthwise", depthwise, once, "", true},
      {"prologues", prologues, {{{"n", 3}, {"m", 5}}, {{"n", 1}, {"m", 0}}}},
      {"pools", pools},
      {"transposed_convolutions", transposed_convolutions, once},
      {"normalized_inputs", normalized_inputs, once},
      {"rotary_embedding", rotary_embedding, once},
      {"branches", branches, once},
      {"growing_features", growing_features, once},
      {"int8_layers", int8_layers, once},
      {"int8_products", [](Sketch& s) { products_of_levels(s, OpKind::round_int8); }, once},
      {"float8_products", [](Sketch& s) { products_of_levels(s, OpKind::round_float8); }, once},
      {"masked_attention", [](Sketch& s) { masked_attention(s, false); }},
      {"zeroing_attention", [](Sketch& s) { masked_attention(s, true); }, {{{"n", 3}, {"m", 3}}}, "", true},
      {"biased_attention", biased_attention, {{{"n", 1}}}},
      {"plain_attention", plain_attention, {{{"n", 1}, {"m", 140}}, {{"n", 2}, {"m", 64}}}},
      {"huge_constants", huge_constants, once},
      {"norm_of_thousands", norm_of_thousands, once},
      {"masked_lstm", masked_lstm, {{{"n", 19}, {"m", 3}}, {{"n", 1}, {"m", 1}}, {{"n", 2}, {"m", 0}}}},
      {"plain_gru", plain_gru, {{{"n", 19}, {"m", 4}}, {{"n", 1}, {"m", 3}}}, "", true},
      {"staged_cell", staged_cell, {{{"n", 3}, {"m", 5}}, {{"n", 1}, {"m", 1}}}, "", true},
      {"wide_cell", wide_cell, {{{"n", 2}, {"m", 2}}}},
  };
}

}  // namespace stoker::testing
