#include "cuda/host/block_cache.h"

#include <algorithm>
#include <bit>
#include <vector>

namespace stoker::cuda {

BlockCache::Block BlockCache::take(std::size_t bytes, std::size_t most_lent) {
  constexpr std::size_t smallest = 4096;
  Idle taken{std::bit_ceil(std::max(bytes, smallest))};
  std::unique_lock lock(mutex_);
  if (lent_bytes_ + taken.size > most_lent) return {};
  if (const auto found = std::ranges::find(idle_, taken.size, &Idle::size); found != idle_.end()) {
    taken.block = std::move(found->block);
    idle_bytes_ -= taken.size;
    idle_.erase(found);
  } else {
    lock.unlock();
    taken.block = allocate_(taken.size);
    lock.lock();
  }
  lent_bytes_ += taken.size;
  lock.unlock();
  void* const start = taken.block.get();
  return {start, [self = shared_from_this(), taken](void* /*start*/) mutable { self->give_back(std::move(taken)); }};
}

void BlockCache::release_idle() {
  std::deque<Idle> freed;  // after the lock is released
  const std::scoped_lock lock(mutex_);
  freed.swap(idle_);
  idle_bytes_ = 0;
}

void BlockCache::give_back(Idle returned) {
  constexpr std::size_t most_blocks = 256;
  std::vector<Block> freed;  // after the lock is released
  const std::scoped_lock lock(mutex_);
  lent_bytes_ -= returned.size;
  idle_bytes_ += returned.size;
  idle_.push_front(std::move(returned));
  for (; idle_bytes_ > most_idle_ || idle_.size() > most_blocks; idle_.pop_back()) {
    idle_bytes_ -= idle_.back().size;
    freed.push_back(std::move(idle_.back().block));
  }
}

}  // namespace stoker::cuda
