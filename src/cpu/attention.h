#pragma once

#include "cpu/task.h"
#include "fuse/program.h"
#include "stoker/graph/graph.h"

namespace stoker::cpu {

bool takes_attention(const Op& attention);

/// Attention a few queries at a time, so that the scores stay in the cache, and a loop for its epilogue if it has one.
/// The buffers and the pool must outlive them.
std::vector<Task> attention_tasks(const Kernel& kernel, const std::vector<Buffer>& buffers, const Bindings& sizes,
                                  ThreadPool& pool);

}  // namespace stoker::cpu
