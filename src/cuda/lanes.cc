#include "cuda/lanes.h"

#include <numeric>
#include <ranges>
#include <set>
#include <utility>

#include "ir/axes.h"
#include "plan/arena.h"

namespace stoker::cuda {
namespace {

// A graph with forks takes the host longer to launch, which shows beside only a few kernels. Large kernels fill the GPU
// by themselves, and no buffer's memory is used again within a fork.
bool pays(const Fork& fork, const Program& program, const Bindings& sizes) {
  constexpr std::size_t few_kernels = 24;
  constexpr int64_t most_bytes = 128 << 20;
  if (program.kernels.size() < few_kernels && fork.end - fork.first - std::ssize(fork.branches[0]) < 4) return false;
  std::set<BufferId> temporaries;
  int64_t bytes = 0;
  for (int kernel = fork.first; kernel < fork.end; ++kernel) {
    for (const BufferId id : buffers_of(program.kernels[kernel])) {
      if (program.buffers[id].role == Buffer::Role::temporary && temporaries.insert(id).second)
        bytes += byte_size(program.buffers[id], sizes);
    }
  }
  return bytes <= most_bytes;
}

}  // namespace

Lanes::Lanes(const CudaModule& module, const Bindings& sizes, std::vector<std::vector<Launch>> launches)
    : forks_(filtered(module.forks, [&](const Fork& fork) { return pays(fork, module.program, sizes); })) {
  const auto move_to = [&](Lane& lane, const std::vector<int>& kernels) {
    for (const int kernel : kernels) std::ranges::move(launches[kernel], std::back_inserter(lane));
  };
  int next = 0;
  for (const Fork& fork : forks_) {
    move_to(stretches_.emplace_back(1)[0], axis_range(std::exchange(next, fork.end), fork.first));
    Stretch& lanes = stretches_.emplace_back(std::min(fork.branches.size(), most_lanes));
    for (const std::vector<int>& branch : fork.branches)
      move_to(*std::ranges::min_element(lanes, {}, &Lane::size), branch);
  }
  move_to(stretches_.emplace_back(1)[0], axis_range(next, static_cast<int>(launches.size())));

  for (const Stretch& lanes : stretches_) {
    for (std::size_t lane = 0; lane < lanes.size(); ++lane) {
      int64_t& size = workspace_starts_.at(lane + 1);
      for (const Launch& launch : lanes[lane]) size = std::max(size, aligned_size(launch.workspace));
    }
  }
  std::partial_sum(workspace_starts_.begin(), workspace_starts_.end(), workspace_starts_.begin());
}

std::vector<const Launch*> Lanes::in_order() const {
  std::vector<const Launch*> launches;
  for (const Stretch& lanes : stretches_) {
    for (const Launch& launch : std::views::join(lanes)) launches.push_back(&launch);
  }
  return launches;
}

void Lanes::capture(const Gpu& gpu, const Frame& frame, std::vector<Stream>& side_streams) const {
  std::vector<Frame> frames{frame};
  const Event mark = forks_.empty() ? nullptr : gpu.create_event();
  const auto follow = [&](std::size_t later, std::size_t earlier) {
    record(mark, frames[earlier].stream);
    await(mark, frames[later].stream);
  };
  for (const Stretch& lanes : stretches_) {
    for (std::size_t lane = frames.size(); lane < lanes.size(); ++lane) {
      if (side_streams.size() < lane) side_streams.push_back(gpu.create_stream());
      frames.push_back(
          {side_streams[lane - 1], frame.buffers, frame.workspace + workspace_starts_.at(lane), frame.error_word});
    }
    for (std::size_t lane = 1; lane < lanes.size(); ++lane) follow(lane, 0);
    for (std::size_t lane = 0; lane < lanes.size(); ++lane) {
      for (const Launch& launch : lanes[lane]) launch.enqueue(frames[lane]);
    }
    for (std::size_t lane = 1; lane < lanes.size(); ++lane) follow(0, lane);
  }
}

}  // namespace stoker::cuda
