#pragma once

#include "import/tf/node.h"

namespace stoker::tf {

/// A node of quantization-aware training as dequantize(quantize(x)), if it has one constant range of up to 8 bits.
///
/// This is for what is to compute in integers. It is not the node's lowering, since it may round a value that lies
/// halfway between two levels to the other one than TensorFlow does.
std::optional<Values> as_quantized_pair(const Node& node, Builder& b);

}  // namespace stoker::tf
