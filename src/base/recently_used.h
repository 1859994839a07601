#pragma once

#include <algorithm>
#include <list>

namespace stoker {

/// A few items, most recently used first, of which the last is dropped to make room.
template <class Item>
class RecentlyUsed {
 public:
  explicit RecentlyUsed(std::size_t capacity) : capacity_(capacity) {}

  const std::list<Item>& items() const { return items_; }
  bool is_full() const { return items_.size() >= capacity_; }
  void reserve(std::size_t capacity) { capacity_ = std::max(capacity_, capacity); }
  void clear() { items_.clear(); }

  /// The first item that `matches`, moved to the front, or null.
  template <class Predicate>
  Item* find(Predicate matches) {
    const auto found = std::ranges::find_if(items_, matches);
    if (found == items_.end()) return nullptr;
    items_.splice(items_.begin(), items_, found);
    return &items_.front();
  }

  Item& add(Item item) {
    if (is_full()) items_.pop_back();
    return items_.emplace_front(std::move(item));
  }

 private:
  std::size_t capacity_;
  std::list<Item> items_;
};

}  // namespace stoker
