#pragma once

#include <vector>

#include "plan/forks.h"

namespace stoker {

/// Where each temporary buffer lies in one block of memory, in bytes. Buffers share space when their lives do not
/// overlap.
struct ArenaLayout {
  std::vector<int64_t> offsets;  ///< By buffer; -1 for one that is not a temporary.
  int64_t size = 0;
};

/// The kernels of each of `forks` count as one step.
ArenaLayout lay_out_arena(const Program& program, const Bindings& sizes, const std::vector<Fork>& forks = {});
/// `steps` has the buffers that each step uses.
ArenaLayout lay_out_arena(const std::vector<Buffer>& buffers, const std::vector<std::vector<BufferId>>& steps,
                          const Bindings& sizes);

int64_t byte_size(const Buffer& buffer, const Bindings& sizes);

/// Rounds up to the alignment that every library is content with.
int64_t aligned_size(int64_t bytes);

}  // namespace stoker
