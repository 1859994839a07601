#pragma once

#include <memory>
#include <mutex>
#include <vector>

namespace stoker {

/// Lends out the state that one call needs, and makes more when all of it is in use.
template <class Context>
class ContextPool {
 public:
  struct GiveBack {
    ContextPool* pool;
    void operator()(Context* context) const {
      const std::scoped_lock lock(pool->mutex_);
      pool->idle_.emplace_back(context);
    }
  };
  using Loan = std::unique_ptr<Context, GiveBack>;

  Loan borrow() {
    const std::scoped_lock lock(mutex_);
    if (idle_.empty()) idle_.push_back(std::make_unique<Context>());
    Loan loan(idle_.back().release(), {this});
    idle_.pop_back();
    return loan;
  }

  template <class Action>
  void for_each_idle(Action action) {
    const std::scoped_lock lock(mutex_);
    for (const std::unique_ptr<Context>& context : idle_) action(*context);
  }

 private:
  std::mutex mutex_;
  std::vector<std::unique_ptr<Context>> idle_;
};

}  // namespace stoker
