#pragma once

#include "import/tflite/node.h"

/// The parts that layers are made of.
namespace stoker::tflite {

Value clamped(Value x, double low, double high, Builder& b);
/// By the option "activation".
Value activated(const Node& node, Value x, Builder& b);

/// An input as reals, which may be quantized though the op's data is not.
Value weights_of(const Node& node, std::size_t index, Builder& b);
/// x [..., K] times the input `weights` [N, K].
Value times_weights(const Node& node, Value x, std::size_t weights, Builder& b);

}  // namespace stoker::tflite
