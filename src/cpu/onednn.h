#pragma once

#include <memory>

#include "cpu/task.h"
#include "fuse/program.h"

namespace stoker::cpu {

/// Runs the heads of one program's kernels through oneDNN, and keeps their weights packed.
class OneDnn {
 public:
  /// Both must outlive it and its tasks.
  OneDnn(const std::vector<Buffer>& buffers, ThreadPool& pool);
  OneDnn(const OneDnn&) = delete;
  OneDnn& operator=(const OneDnn&) = delete;
  ~OneDnn();

  /// The library call, and a loop after it if oneDNN cannot apply the whole epilogue.
  std::vector<Task> tasks_for(const Kernel& kernel, const Bindings& sizes);
  /// How many weights have been packed.
  int64_t packed_count() const;

 private:
  struct State;
  std::unique_ptr<State> state_;
};

/// Whether oneDNN can apply the op to a result on its way out.
bool is_post_op(OpKind op);

}  // namespace stoker::cpu
