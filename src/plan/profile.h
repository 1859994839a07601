#pragma once

#include "stoker/graph/dim.h"

namespace stoker {

/// A range for each named size, and the sizes within them to be fastest at.
struct Profile {
  Bindings smallest;
  Bindings tuned;
  Bindings largest;

  /// `sizes` may name more than the profile does.
  bool covers(const Bindings& sizes) const {
    for (const auto& [name, limit] : largest) {
      if (sizes.at(name) < smallest.at(name) || sizes.at(name) > limit) return false;
    }
    return true;
  }

  bool operator==(const Profile&) const = default;
};

/// What building found out, to be saved and given to a later build: tuning choices and compiled kernels. Each key
/// spells out all that its value depends on, so a record from another machine or release is never found, and never
/// wrong.
using Records = std::map<std::string, std::string>;

}  // namespace stoker
