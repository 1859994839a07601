#pragma once

#include "fuse/program.h"
#include "stoker/graph/graph.h"

namespace stoker::cuda {

/// Where a loop only prepares the left operand of a narrow product, such as by a normalization or a gate, the product
/// applies it as it reads. That saves writing the operand and reading it back.
void fuse_prologues(Program& program);

/// Whether a dense layer or a convolution is going to have a prologue in 16 bits, as far as the graph tells.
bool expects_prologue(const Op& layer);

}  // namespace stoker::cuda
