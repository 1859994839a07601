#pragma once

#include <memory>

#include "cpu/dense_kernel.h"
#include "cpu/task.h"
#include "fuse/program.h"

namespace stoker::cpu {

/// A product or an ungrouped convolution with constant weights, which is where networks spend their time. The weights
/// are packed once, in a layout that serves every shape.
class Dense {
 public:
  /// About how many times as fast as in floats this processor is at a layer of so many channels in 8 or 16 bits, or 0.
  static int gain(DType dtype, const Dim& channels, bool has_window);
  static bool takes(const Kernel& kernel, const std::vector<Buffer>& buffers);

  /// All three must outlive it and its tasks.
  Dense(const Kernel& kernel, const std::vector<Buffer>& buffers, ThreadPool& pool);

  /// The product, and a loop after it if it cannot apply the whole epilogue.
  std::vector<Task> tasks_for(const Bindings& sizes) const;

 private:
  const Kernel* kernel_;
  const std::vector<Buffer>* buffers_;
  ThreadPool* pool_;
  Factors factors_;
  std::shared_ptr<std::byte> panels_;
  std::vector<float> corrections_;  // for each column, what undoes the 128 of Factors::int8
};

}  // namespace stoker::cpu
