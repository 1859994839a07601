#include <limits>

#include "base/convert.h"
#include "support/cases.h"

namespace stoker::testing {
namespace {

constexpr double infinity = std::numeric_limits<double>::infinity();
constexpr double nan = std::numeric_limits<double>::quiet_NaN();

void for_each_op(OpKind first, OpKind last, const std::function<void(OpKind)>& action) {
  for (auto kind = static_cast<int>(first); kind <= static_cast<int>(last); ++kind) action(static_cast<OpKind>(kind));
}

// Hides constants from the passes.
Value at_run_time(Sketch& s, const std::vector<double>& values) {
  const auto count = static_cast<int64_t>(values.size());
  const Value always = s.less(s.input({count}), s.scalar(DType::float32, 2));
  return s.select(always, s.constant(make_tensor(DType::float32, {count}, values)), s.scalar(DType::float32, 0));
}

void unary_ops(Sketch& s) {
  const Value x = s.scaled(s.input({s.n, 37}), 3);
  for_each_op(OpKind::neg, OpKind::gelu_tanh, [&](OpKind kind) {
    // Ampere has no float8, so that has a case of its own.
    if (kind != OpKind::logical_not && kind != OpKind::tan && kind != OpKind::round_float8) s.output(s.unary(kind, x));
  });
  s.output(s.unary(OpKind::tan, s.input({8})));
}

void special_values(Sketch& s) {
  const Value x = at_run_time(s, {nan, infinity, -infinity, 0, -200, 200, 1e-20, -0.3});
  for (const OpKind kind : {OpKind::exp, OpKind::tanh, OpKind::logistic, OpKind::sqrt, OpKind::sign})
    s.output(s.unary(kind, x));
  s.output(s.relu(x));
  s.output(s.min(s.like(x, 1), x));
  s.output(s.reduce(Reducer::max, x, {0}));
}

void binary_ops(Sketch& s, DType dtype) {
  const Value x = s.sub(s.input({s.n, 12}, dtype), s.scalar(dtype, is_unsigned(dtype) ? 0 : 4));
  const Value positive = s.shifted(s.input({12}, dtype), is_float(dtype) ? 1.5 : 1);
  const Value y = is_unsigned(dtype) ? positive : s.select(s.input({12}, DType::boolean), positive, s.neg(positive));
  for_each_op(OpKind::add, OpKind::less_equal, [&](OpKind kind) {
    if (kind == OpKind::logical_and || kind == OpKind::logical_or || (kind == OpKind::atan2 && !is_float(dtype)))
      return;
    s.output(s.binary(kind, x, kind == OpKind::pow ? positive : y));
  });
}

void casts(Sketch& s) {
  const Value x = s.scaled(s.input({s.n, 8}), 100);
  for (const DType dtype :
       {DType::boolean, DType::int8, DType::int64, DType::float16, DType::bfloat16, DType::float64}) {
    s.output(s.cast(x, dtype));
    s.output(s.shifted(s.cast(s.input({s.n, 8}, dtype), DType::float32), 1));
  }
}

void views(Sketch& s) {
  const Value x = s.input({s.n, 6, 8, 12});
  s.output(s.transpose(x, {3, 0, 2, 1}));
  s.output(s.reshape(s.transpose(s.reshape(x, {s.n, 6, 8, 2, 2, 3}), {0, 1, 3, 2, 4, 5}), {s.n, 12, 16, 3}));
  s.output(s.reshape(s.transpose(x, {0, 2, 1, 3}), {s.n * 3, 192}));
  s.output(s.slice(x, {0, 5, 1, 4}, {s.n, 3, 3, 8}, {1, -2, 3, 1}));
  s.output(s.reshape(s.slice_axis(s.reshape(s.transpose(x, {0, 3, 2, 1}), {s.n, 576}), 1, 7, 35), {s.n, 5, 7}));
  s.output(s.add(s.broadcast(s.input({s.m}), {s.n, s.m, 4}, {1}), s.iota(DType::float32, {s.n, s.m, 4}, 2)));
}

void pads_and_concats(Sketch& s) {
  const Value x = s.input({s.n, s.m, 8});
  s.output(s.pad(s.exp(x), {{0, 1, 0}, {1, 2, 0}}, s.like(x, -3)));
  s.output(s.slice_axis(s.pad(s.relu(x), {{0, 0, 3}, {0, s.n, 2}}, s.input({})), 2, 1, 6, 2));
  s.output(s.concat({s.neg(x), s.input({s.n, s.m, 3}), s.full({DType::float32, {s.n, s.m, 4}}, 7)}, 2));
  s.output(s.reshape(s.concat({x, s.reverse(x, {1}), s.relu(x)}, 1), {s.n * s.m * 24}));
}

void gathers(Sketch& s) {
  const Value ids = s.input({s.n, s.m}, DType::int32);
  s.output(s.add(s.gather(s.weights({10, 16}), ids, 0), s.weights({16})));
  s.output(s.gather(s.input({3, 10}), s.cast(ids, DType::int64), 1));
  s.output(s.gather(s.exp(s.input({s.n, 2, 10, 4})), ids, 2, 1));
  s.output(s.gather(s.gather(s.input({10, 10, 4}), s.input({6}, DType::uint8), 1), s.input({7}, DType::int32), 0));
  s.output(s.pad(s.gather(s.weights({20}), s.shifted(ids, 10), 0), {{1, 1}, {1, 1}}, s.scalar(DType::float32, 0)));
}

void reductions(Sketch& s, DType dtype) {
  const Value x = s.input({s.n, s.m, 6, 16}, dtype);
  for (const Reducer reducer : {Reducer::sum, Reducer::mean, Reducer::max, Reducer::min})
    s.output(s.reduce(reducer, x, {3}));
  s.output(s.reduce(Reducer::mean, x, {1, 2}));
  s.output(s.reduce(Reducer::max, s.mul(x, x), {0, 2}));
  s.output(s.reduce(Reducer::sum, x, {1, 3}));
  s.output(s.shifted(s.reduce(Reducer::min, x, {0, 1, 2, 3}), 2));
  s.output(s.reduce(Reducer::product, x, {2}));
  s.output(s.reduce(Reducer::any, s.less(x, s.like(x, is_float(dtype) ? -0.9 : 1)), {3}));
  s.output(s.reduce(Reducer::all, s.less(x, s.like(x, is_float(dtype) ? 0.9 : 9)), {2}));
}

void long_reductions(Sketch& s) {
  s.output(s.reduce(Reducer::sum, s.input({2, 9001}), {1}));
  s.output(s.reduce(Reducer::mean, s.input({s.n, 700, 24}), {1}));
  s.output(s.reduce(Reducer::max, s.input({9, 1300}), {0}));
  s.output(s.softmax(s.input({2, 20000}), 1));
}

void normalizations(Sketch& s) {
  const Value x = s.input({s.n, s.m, 96});
  const Value norm = s.make(OpKind::layer_norm, Normalization{1, 1e-5}, {s.add(x, s.input({s.m, 96}))});
  s.output(s.add(s.mul(norm, s.weights({96})), s.weights({96})));
  s.output(s.make(OpKind::layer_norm, Normalization{2, 1e-3}, {x}));
  s.output(s.softmax(s.scaled(x, 30), 2));
  s.output(s.softmax(x, 1));
  s.output(s.softmax(s.transpose(x, {0, 2, 1}), 2));
  const Value square = s.reduce_keeping(Reducer::mean, s.mul(x, x), {2});
  s.output(s.reshape(s.mul(x, s.unary(OpKind::rsqrt, s.shifted(square, 1e-6))), {s.n * s.m, 4, 24}));
  // The statistic of one axis, put back along the other.
  const Value matrix = s.input({7, 7});
  s.output(s.sub(matrix, s.reduce(Reducer::mean, matrix, {1})));
}

void sizes_and_copies(Sketch& s) {
  const Value x = s.input({s.n, s.m});
  s.output(s.sizes(DType::int32, {3}, {s.n, s.m * 2, floor_div(s.m + 1, 2)}));
  s.output(s.div(x, s.size(DType::float32, s.n * s.m)));
  s.output(x);
  s.output(s.weights({2, 3}));
  s.output(s.scalar(DType::int64, 7));
  const Value twice = s.neg(x);
  s.output(twice);
  s.output(twice);
}

void empty_axes(Sketch& s) {
  const Value x = s.input({s.n, s.m, 8});
  s.output(s.shifted(s.reduce(Reducer::sum, x, {1}), 1));
  s.output(s.reduce(Reducer::max, s.transpose(x, {0, 2, 1}), {2}));
  s.output(s.softmax(s.input({s.n, s.m}), 1));
  s.output(s.concat({x, s.input({s.n, 2, 8})}, 1));
  s.output(s.relu(s.dense(x, s.weights({8, 4}), s.weights({4}))));
  s.output(s.shifted(s.dot(x, x, {"amk", "aml", "akl"}), 2));
}

void long_chain(Sketch& s) {
  Value x = s.input({s.n, 40});
  for (int i = 0; i < 30; ++i)
    x = s.scaled(s.add(s.slice_axis(x, 1, 0, x.dim(1) - 1), s.slice_axis(x, 1, 1, x.dim(1) - 1)), 0.5);
  for (int i = 0; i < 120; ++i) x = s.shifted(s.neg(x), 0.01 * i);
  s.output(x);
}

void many_parts(Sketch& s) {
  const Value x = s.input({s.n, 70});
  Values parts;
  for (int i = 69; i >= 0; --i) parts.push_back(s.slice_axis(x, 1, i, 1));
  s.output(s.concat(parts, 1));
}

}  // namespace

std::vector<Case> loop_cases() {
  const std::vector<Bindings> once{{{"n", 3}, {"m", 5}}};
  return {
      {"unary_ops", unary_ops, once},
      {"special_values", special_values, once},
      {"binary_float32", [](Sketch& s) { binary_ops(s, DType::float32); }, once},
      {"binary_float64", [](Sketch& s) { binary_ops(s, DType::float64); }, once},
      {"binary_int32", [](Sketch& s) { binary_ops(s, DType::int32); }, once},
      {"binary_uint8", [](Sketch& s) { binary_ops(s, DType::uint8); }, once},
      {"casts", casts, once},
      {"views", views},
      {"pads_and_concats", pads_and_concats},
      {"gathers", gathers},
      {"reduce_float32", [](Sketch& s) { reductions(s, DType::float32); }},
      {"reduce_float16", [](Sketch& s) { reductions(s, DType::float16); }, once},
      {"reduce_int32", [](Sketch& s) { reductions(s, DType::int32); }, once},
      {"long_reductions", long_reductions, once},
      {"normalizations", normalizations},
      {"sizes_and_copies", sizes_and_copies},
      {"empty_axes", empty_axes, {{{"n", 0}, {"m", 3}}, {{"n", 2}, {"m", 0}}, {{"n", 2}, {"m", 3}}}},
      {"long_chain", long_chain, once},
      {"many_parts", many_parts, once},
      {"index_out_of_range", [](Sketch& s) { s.output(s.gather(s.weights({4, 8}), s.input({50}, DType::int32), 0)); },
       once, "out of range"},
      {"division_by_zero", [](Sketch& s) { s.output(s.div(s.input({50}, DType::int32), s.input({50}, DType::int32))); },
       once, "divided by zero"},
  };
}

}  // namespace stoker::testing
