#pragma once

#include "cpu/task.h"

namespace stoker::cpu {

/// The task for a kernel that only scales, shifts and clamps each channel, as a batch norm and ReLU before a layer do.
/// It makes one pass in registers where tiles would copy the rows and make three. Empty for any other kernel.
std::optional<Task> channel_scaling_task(const Kernel& kernel, const std::vector<Buffer>& buffers,
                                         const Bindings& sizes, ThreadPool& pool);

}  // namespace stoker::cpu
