#pragma once

#include "cpu/task.h"

namespace stoker::cpu {

/// Joins steps that feed only each other, where that pays. Each thread takes its share of the last step's rows a band
/// at a time, and computes just before what the band needs of the earlier steps. So what flows between them stays in a
/// small window in that core's cache, and has no place in the arena. The pool must outlive the tasks.
std::vector<Task> join_chains(std::vector<Task> tasks, const std::vector<Buffer>& buffers, ThreadPool& pool);

}  // namespace stoker::cpu
