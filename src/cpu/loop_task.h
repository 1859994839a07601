#pragma once

#include "cpu/task.h"

namespace stoker::cpu {

/// The task that runs a kernel of loops alone.
Task loop_task(const Kernel& kernel, const std::vector<Buffer>& buffers, const Bindings& sizes, ThreadPool& pool);

}  // namespace stoker::cpu
