#pragma once

#include "quantize/recipe.h"
#include "stoker/graph/rewrite.h"

/// The steps of `apply`. A layer in 8 bits is an ordinary float32 layer whose input and weights happen to hold numbers
/// of 8 bits, with a scale after it. So every pass and the evaluator know it, and a back end only has to notice.
namespace stoker::quantize {

/// real = scale * (level - zero)
struct Leveled {
  Value levels;
  DType dtype;
  std::vector<double> scales;  ///< One for each channel, or one for all.
  double zero = 0;
};

class Leveling {
 public:
  explicit Leveling(Graph& graph) : graph_(graph) {}

  /// Takes the levels of a quantized model from its quantize and dequantize ops.
  void adopt_grids();
  /// Rounds the inputs of the other layers, as early as pools and concatenations allow. `dtype` is int8 or float8.
  void add_grids(const Ranges& ranges, DType dtype, const Multiplies& wanted);
  /// Converts the layers whose inputs have levels. Unless `may_round`, their weights must lie on a grid already.
  void convert_layers(const Multiplies& wanted, bool may_round);

 private:
  /// Repeats on levels any ops that lie between them and `x`.
  std::optional<Leveled> find(Value x, Builder& b) const;
  void adopt_quantize(Op& op);
  void adopt_dequantize(Op& op);
  Value levels_of_integers(Value integers, DType dtype, Builder& b) const;

  Graph& graph_;
  std::map<int, Leveled> reals_;                   // by the id of the value that they stand for
  std::map<int, Leveled> integers_;                // by the id of the model's own integers
  std::map<const Op*, std::vector<float>> means_;  // of the layers' input channels
};

/// The op only moves or picks elements, and each stays in its channel.
bool keeps_channels(const Op& op);

Value rounded(Value x, DType dtype, Builder& b);
/// A float32 constant with one element for each channel, or one for all.
Value per_channel(const std::vector<double>& numbers, Builder& b);
Value reals_of(const Leveled& x, Builder& b);

/// Moves the scale before a rounding into the scales that the value has been through already.
Rules rescaling_rules();

}  // namespace stoker::quantize
