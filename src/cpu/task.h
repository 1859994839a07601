#pragma once

#include <atomic>
#include <cstddef>
#include <functional>
#include <optional>
#include <span>
#include <vector>

#include "base/thread_pool.h"
#include "cpu/rows.h"
#include "stoker/report.h"

namespace stoker::cpu {

/// The memory that one call works in. The addresses of inputs and outputs change from call to call.
struct Frame {
  std::span<std::byte*> buffers;
  std::byte* workspace = nullptr;
  std::atomic<unsigned> error_word = 0;
  /// The steps of a recurrence go through their weights in turns this way and that, to start on those still cached.
  ThreadPool::Order order = ThreadPool::Order::forwards;
};

/// One step of a plan.
struct Task {
  Step step;
  std::size_t workspace = 0;
  /// Prepares the step for one frame, so that running it there allocates nothing.
  std::function<std::function<void()>(Frame&)> bind;
  std::optional<Rows> rows;
  std::vector<BufferId> buffers;  ///< All that it reads or writes. The plan fills it in.
};

}  // namespace stoker::cpu
