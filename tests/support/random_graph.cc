#include "support/random_graph.h"

#include "ir/axes.h"

namespace stoker::testing {
namespace {

// `x` and `peer` have the same shape, and `other` the same rows.
Value random_layer(Sketch& s, Dice& dice, Value x, Value peer, Value other) {
  const int64_t width = x.dim(1).value();
  const int64_t part = 1 + dice.below(width);
  switch (dice.below(16)) {
    case 0: return s.add(x, peer);
    case 1: return s.sub(x, peer);
    case 2: return s.mul(x, s.unary(OpKind::tanh, peer));
    case 3: return s.relu(x);
    case 4: return s.neg(x);
    case 5: return s.scaled(x, dice.one_of<double>({1, -1, 0.5, 0}));
    case 6: return s.add(x, s.weights({width}));
    case 7: return s.mul(x, s.weights({width}));
    case 8: return s.dot(x, s.scaled(s.weights({width, 4}), 0.5), {"mk", "kn", "mn"});
    case 9: return s.dot(s.transpose(x, {1, 0}), s.scaled(s.weights({6, width}), 0.5), {"km", "nk", "mn"});
    case 10: return s.concat({x, other}, 1);
    case 11: return s.slice_axis(x, 1, dice.below(width - part + 1), part);
    case 12: return s.reverse(x, {dice.below(2)});
    case 13: return s.pad(x, {{0, 1}, {0, part}}, s.like(x, dice.below(2)));
    case 14: return s.sub(x, s.reduce_in_place(dice.one_of<Reducer>({Reducer::mean, Reducer::max}), x, {1}));
    default: return s.div(s.exp(x), s.reduce_in_place(Reducer::sum, s.exp(x), {1}));
  }
}

}  // namespace

Graph random_graph(unsigned seed) {
  return draw([&](Sketch& s) {
    Dice dice(seed);
    Values values{s.input({s.n, 4}), s.input({s.n, 6})};
    for (int layer = 0; layer < 20; ++layer) {
      const Value x = dice.below(3) > 0 ? values.back() : dice.one_of(values);
      const Value peer = dice.one_of(filtered(values, [&](Value value) { return value.shape() == x.shape(); }));
      values.push_back(random_layer(s, dice, x, peer, dice.one_of(values)));
    }
    // With the inputs beside it, a result that cancels to nothing is not judged by its rounding errors alone.
    for (const Value result : {values.back(), dice.one_of(values)}) s.output(s.concat({result, values[0]}, 1));
  });
}

}  // namespace stoker::testing
