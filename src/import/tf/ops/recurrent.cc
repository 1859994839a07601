#include <array>

#include "import/tf/rules.h"

namespace stoker::tf {
namespace {

Value gate(Value gates, int index, const Dim& units, Builder& b) {
  return b.slice_axis(gates, 1, units * index, units);
}

// (x, state, the weights of both gates, those of the candidate, and their biases)
Values gru_cell(const Node& node, Builder& b) {
  const Value x = node.input(0);
  const Value state = node.input(1);
  const Value gates = b.unary(OpKind::logistic, b.dense(b.concat({x, state}, 1), node.input(2), node.input(4)));
  b.assume_equal(gates.dim(1), state.dim(1) * 2);
  const Value reset = gate(gates, 0, state.dim(1), b);
  const Value update = gate(gates, 1, state.dim(1), b);
  const Value candidate =
      b.unary(OpKind::tanh, b.dense(b.concat({x, b.mul(state, reset)}, 1), node.input(3), node.input(5)));
  return {reset, update, candidate, b.add(b.mul(update, b.sub(state, candidate)), candidate)};
}

constexpr std::string_view lstm_outputs = "i cs f o ci co h ";
constexpr int cell_output = 1;

// `parameters` are the weights, the three peepholes and the bias. BlockLSTMV2 has its own order of gates and defaults.
Values lstm_step(const Node& node, Value x, Value cell, Value state, const Values& parameters, Builder& b) {
  const bool is_second = node.op() == "BlockLSTMV2";
  const Dim& units = cell.dim(1);
  const Value gates = b.dense(b.concat({x, state}, 1), parameters[0], parameters[4]);
  b.assume_equal(gates.dim(1), units * 4);
  const auto opened = [&](Value sum, Value seen, Value peephole) {
    return b.unary(OpKind::logistic, node.attr("use_peephole", false) ? b.add(sum, b.mul(seen, peephole)) : sum);
  };
  const Value input = opened(gate(gates, 0, units, b), cell, parameters[1]);
  const Value candidate = b.unary(OpKind::tanh, gate(gates, is_second ? 2 : 1, units, b));
  const Value forget_bias = b.like(x, node.attr("forget_bias", is_second ? 0.0F : 1.0F));
  const Value forget = opened(b.add(gate(gates, is_second ? 1 : 2, units, b), forget_bias), cell, parameters[2]);
  Value next = b.add(b.mul(candidate, input), b.mul(cell, forget));
  if (const float limit = node.attr("cell_clip", is_second ? 0.0F : 3.0F); limit > 0) {
    next = b.min(b.max(next, b.like(next, -limit)), b.like(next, limit));
  }
  const Value output = opened(gate(gates, 3, units, b), next, parameters[3]);
  const Value squashed = b.unary(OpKind::tanh, next);
  return {input, next, forget, output, candidate, squashed, b.mul(squashed, output)};
}

Values lstm_parameters(const Node& node, std::size_t first) {
  return {node.input(first), node.input(first + 1), node.input(first + 2), node.input(first + 3),
          node.input(first + 4)};
}

Values lstm_cell(const Node& node, Builder& b) {
  return lstm_step(node, node.input(0), node.input(1), node.input(2), lstm_parameters(node, 3), b);
}

// (how many steps count, x [time, batch, features], cell, state, parameters...). Later steps give zeros.
Values block_lstm(const Node& node, Builder& b) {
  constexpr int64_t longest = 4096;
  const Value x = node.input(1);
  if (!x.dim(0).is_static() || x.dim(0).value() < 1 || x.dim(0).value() > longest) {
    fail(ErrorKind::unsupported, "it needs a fixed number of steps from 1 to {}, not {}", longest, x.dim(0));
  }
  Value cell = node.input(2);
  Value state = node.input(3);
  std::vector<Values> histories;
  for (int64_t time = 0; time < x.dim(0).value(); ++time) {
    const Value row = b.reshape(b.slice_axis(x, 0, time, 1), {x.dim(1), x.dim(2)});
    const Values step = lstm_step(node, row, cell, state, lstm_parameters(node, 4), b);
    cell = step[cell_output];
    state = step.back();
    histories.resize(step.size());
    for (std::size_t i = 0; i < step.size(); ++i)
      histories[i].push_back(b.reshape(step[i], joined(Shape{1}, step[i].shape())));
  }
  const Value counts = b.less(b.iota(DType::int64, {x.dim(0), 1, 1}, 0), node.input(0));
  Values results;
  for (const Values& history : histories) results.push_back(b.select(counts, b.concat(history, 0), b.like(x, 0)));
  return results;
}

constexpr auto rules = std::to_array<Rule>({
    {"BlockLSTM", block_lstm, lstm_outputs},
    {"BlockLSTMV2", block_lstm, lstm_outputs},
    {"GRUBlockCell", gru_cell, "r u c h "},
    {"LSTMBlockCell", lstm_cell, lstm_outputs},
});

}  // namespace

std::span<const Rule> recurrent_rules() { return rules; }

}  // namespace stoker::tf
