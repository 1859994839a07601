#pragma once

#include "cpu/task.h"
#include "fuse/program.h"

namespace stoker::cpu {

/// A convolution in which each channel has one filter of its own, over one or two axes.
bool is_depthwise(const Kernel& kernel);

/// The convolution, and a loop after it if it cannot apply the whole epilogue. The buffers and the pool must outlive
/// them.
std::vector<Task> depthwise_tasks(const Kernel& kernel, const std::vector<Buffer>& buffers, const Bindings& sizes,
                                  ThreadPool& pool);

}  // namespace stoker::cpu
