#pragma once

#include "cuda/module.h"

namespace stoker::cuda {

/// One kernel or library call, ready to be put on a stream.
struct Launch {
  Step step;
  std::function<void(const Frame&)> enqueue;
  int64_t workspace = 0;
};

/// A plan's launches, in which the branches of forks run side by side where that pays.
class Lanes {
 public:
  /// `launches` has those of each kernel.
  Lanes(const CudaModule& module, const Bindings& sizes, std::vector<std::vector<Launch>> launches);

  /// Those that it takes, whose buffers must all be live at once.
  const std::vector<Fork>& forks() const { return forks_; }
  int64_t workspace() const { return workspace_starts_.back(); }
  /// In an order that one stream can run.
  std::vector<const Launch*> in_order() const;
  /// Puts them on the frame's stream, which is being captured, and on side streams that join it again. It makes
  /// those that are missing, and they must outlive the capture.
  void capture(const Gpu& gpu, const Frame& frame, std::vector<Stream>& side_streams) const;

 private:
  static constexpr std::size_t most_lanes = 4;
  using Lane = std::vector<Launch>;
  using Stretch = std::vector<Lane>;

  std::vector<Fork> forks_;
  std::vector<Stretch> stretches_;
  std::array<int64_t, most_lanes + 1> workspace_starts_{};
};

}  // namespace stoker::cuda
