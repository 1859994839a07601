#pragma once

#include "fuse/program.h"
#include "stoker/graph/graph.h"

namespace stoker {

/// The kernel that fills in `history` after its first state. `operands` are the op's, but for that state. The buffers
/// that the cell needs are added. Weights that fit are multiplied as `factors`.
Kernel recurrent_kernel(const Op& op, const std::vector<View>& operands, BufferId history, std::vector<Buffer>& buffers,
                        DType factors);

/// One step of a recurrent kernel as plain kernels, for a back end that has no better way.
std::vector<Kernel> kernels_of_step(const Kernel& recurrent);

}  // namespace stoker
