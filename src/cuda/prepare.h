#pragma once

#include "cuda/codegen/generate.h"
#include "fuse/fuse.h"
#include "stoker/options.h"

/// What the CUDA back end asks of a program, apart from any GPU.
namespace stoker::cuda {

Traits traits_for(Precision precision, const Target& target);

/// Fuses prologues, gives every constant the dtype of its buffer, and lays out the weights of products and convolutions
/// with each output's depth contiguous: the one layout that cuDNN, cuBLASLt and the generated kernels all read fastest.
/// Constants that no kernel reads any longer are emptied.
void prepare(Program& program);

}  // namespace stoker::cuda
