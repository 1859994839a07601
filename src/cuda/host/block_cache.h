#pragma once

#include <deque>
#include <functional>
#include <memory>
#include <mutex>

namespace stoker::cuda {

/// Keeps blocks of a memory that is slow to get and to free. It must be owned by a `std::shared_ptr`.
class BlockCache : public std::enable_shared_from_this<BlockCache> {
 public:
  using Block = std::shared_ptr<void>;

  /// At most `most_idle` bytes wait to be used again.
  BlockCache(std::function<Block(std::size_t)> allocate, std::size_t most_idle)
      : allocate_(std::move(allocate)), most_idle_(most_idle) {}

  /// At least this many bytes, which come back when the last pointer to them goes. Null if more than `most_lent` bytes
  /// would then be out.
  Block take(std::size_t bytes, std::size_t most_lent = SIZE_MAX);
  void release_idle();

 private:
  struct Idle {
    std::size_t size;
    Block block;
  };

  void give_back(Idle returned);

  const std::function<Block(std::size_t)> allocate_;
  const std::size_t most_idle_;
  std::mutex mutex_;
  std::deque<Idle> idle_;  // the latest first
  std::size_t idle_bytes_ = 0;
  std::size_t lent_bytes_ = 0;
};

}  // namespace stoker::cuda
