#pragma once

#include <algorithm>
#include <numeric>
#include <vector>

#include "stoker/graph/op.h"

namespace stoker {

/// first, first + 1, ..., up to but not including `last`.
inline Axes axis_range(int first, int last) {
  Axes axes(std::max(last - first, 0));
  std::iota(axes.begin(), axes.end(), first);
  return axes;
}

template <class Range, class T>
bool contains(const Range& items, const T& item) {
  return std::ranges::find(items, item) != std::ranges::end(items);
}

/// The axes below `rank` that are not among `axes`.
inline Axes other_axes(const Axes& axes, int rank) {
  Axes others = axis_range(0, rank);
  std::erase_if(others, [&](int axis) { return contains(axes, axis); });
  return others;
}

/// items[axes[0]], items[axes[1]], ...
template <class Sequence>
Sequence pick(const Sequence& items, const Axes& axes) {
  Sequence picked;
  for (const int axis : axes) picked.push_back(items.at(axis));
  return picked;
}

inline Axes inverse(const Axes& permutation) {
  Axes inverted(permutation.size());
  for (std::size_t i = 0; i < permutation.size(); ++i) inverted.at(permutation[i]) = static_cast<int>(i);
  return inverted;
}

/// Where each of `wanted` stands in `items`, or -1.
template <class Sequence>
Axes positions(const Sequence& items, const std::type_identity_t<Sequence>& wanted) {
  Axes axes;
  for (const auto& item : wanted) {
    const auto found = std::ranges::find(items, item);
    axes.push_back(found == items.end() ? -1 : static_cast<int>(found - items.begin()));
  }
  return axes;
}

/// The items for which `keep` holds.
template <class Sequence, class Predicate>
Sequence filtered(Sequence items, Predicate keep) {
  items.erase(std::remove_if(items.begin(), items.end(), [&](const auto& item) { return !keep(item); }), items.end());
  return items;
}

/// items[first:last], where a negative bound counts from the end.
template <class Sequence>
Sequence part(const Sequence& items, int first, int last) {
  const auto at = [&](int bound) { return (bound < 0 ? items.end() : items.begin()) + bound; };
  return Sequence(at(first), at(last));
}

/// items[first:]
template <class Sequence>
Sequence part(const Sequence& items, int first) {
  return part(items, first, static_cast<int>(items.size()));
}

template <class Sequence>
Sequence joined(Sequence head, const std::type_identity_t<Sequence>& tail) {
  for (const auto& item : tail) head.push_back(item);
  return head;
}

}  // namespace stoker
