#pragma once

#include <functional>
#include <mutex>

#include "base/recently_used.h"
#include "plan/backend.h"

namespace stoker {

/// One segment's engines on one device, each with its plans.
///
/// The lock covers the list alone. A build holds only its own slot, so calls that hit other engines go on, and those
/// that need the same one wait for it. A plan that is in use keeps all that it needs alive after an eviction.
class EngineCache {
 public:
  using Build = std::function<std::shared_ptr<const Engine>(const Profile&)>;

  struct Counts {
    int64_t hits = 0;
    int64_t builds = 0;
    int64_t evictions = 0;
  };

  EngineCache(std::size_t capacity, Build build) : build_(std::move(build)), slots_(capacity) {}

  /// The plan of the tightest engine that covers `sizes`. If none does, one is built for what `on_miss` returns, and if
  /// that is empty the result is null. An engine that could not be built fails again in the same way, at once.
  /// If the device was the cause, such as its lack of memory, it is tried again after ever more calls.
  std::shared_ptr<const Plan> plan_for(const Bindings& sizes, const std::function<std::optional<Profile>()>& on_miss);

  /// Adds an engine that is built when it is first needed, making room in place of evicting.
  void reserve(const Profile& profile);
  /// The same, but built now.
  void build(const Profile& profile);

  /// Most recently used first.
  std::vector<Profile> profiles() const;
  Counts counts() const;
  Records records() const;

 private:
  struct Slot;

  std::shared_ptr<Slot> slot_for(const Profile& profile);
  std::shared_ptr<const Plan> plan_in(Slot& slot, const Bindings& sizes);

  Build build_;
  mutable std::mutex mutex_;
  RecentlyUsed<std::shared_ptr<Slot>> slots_;
  Counts counts_;
};

}  // namespace stoker
