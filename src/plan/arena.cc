#include "plan/arena.h"

#include <algorithm>
#include <map>
#include <utility>

#include "base/rounding.h"

namespace stoker {

int64_t byte_size(const Buffer& buffer, const Bindings& sizes) {
  return (buffer.size * static_cast<int64_t>(size_of(buffer.dtype))).evaluate(sizes);
}

int64_t aligned_size(int64_t bytes) {
  constexpr int64_t alignment = 256;
  return round_up(std::max<int64_t>(bytes, 1), alignment);
}

// Each buffer takes the lowest gap that holds it, which keeps reusing the memory that is warm in the cache.
ArenaLayout lay_out_arena(const std::vector<Buffer>& buffers, const std::vector<std::vector<BufferId>>& steps,
                          const Bindings& sizes) {
  std::vector<std::size_t> last_use(buffers.size());
  for (std::size_t step = 0; step < steps.size(); ++step) {
    for (const BufferId buffer : steps[step]) last_use[buffer] = step;
  }
  ArenaLayout arena{std::vector<int64_t>(buffers.size(), -1)};
  std::map<int64_t, int64_t> live;  // from start to end
  for (std::size_t step = 0; step < steps.size(); ++step) {
    for (const BufferId buffer : steps[step]) {
      if (buffers[buffer].role != Buffer::Role::temporary || arena.offsets[buffer] >= 0) continue;
      const int64_t size = aligned_size(byte_size(buffers[buffer], sizes));
      int64_t start = 0;
      for (auto next = live.begin(); next != live.end() && next->first < start + size; ++next) start = next->second;
      live[start] = start + size;
      arena.offsets[buffer] = start;
      arena.size = std::max(arena.size, start + size);
    }
    for (const BufferId buffer : steps[step]) {
      if (last_use[buffer] == step) live.erase(arena.offsets[buffer]);
    }
  }
  return arena;
}

ArenaLayout lay_out_arena(const Program& program, const Bindings& sizes, const std::vector<Fork>& forks) {
  std::vector<std::vector<BufferId>> steps(program.kernels.size());
  std::ranges::transform(program.kernels, steps.begin(), buffers_of);
  for (const Fork& fork : forks) {
    for (int kernel = fork.first + 1; kernel < fork.end; ++kernel)
      std::ranges::copy(std::exchange(steps[kernel], {}), std::back_inserter(steps[fork.first]));
  }
  return lay_out_arena(program.buffers, steps, sizes);
}

}  // namespace stoker
