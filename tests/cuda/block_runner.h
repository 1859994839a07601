#pragma once

#include "cuda/codegen/generate.h"

class HostGpu;

namespace stoker::testing {

using HostKernel = void (*)(HostGpu*, const void* argument);

/// Runs every block of a kernel that was compiled against host/hardware.cuh. Fails if it touches more shared memory
/// than it asked for, copies from a misaligned address, or deadlocks.
void run_blocks(HostKernel kernel, const cuda::Generated& generated, int64_t blocks, const void* argument);

}  // namespace stoker::testing
