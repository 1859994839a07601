#pragma once

#include <vector>

#include "fuse/program.h"

namespace stoker {

/// How a loop is best walked, given which of its axes runs along memory.
enum class Schedule : std::uint8_t {
  map,     ///< Nothing is reduced; vectors run along the last axis.
  row,     ///< Vectors run along the row, and are folded at its end.
  column,  ///< Vectors run along the last kept axis, and accumulate side by side.
};

Schedule schedule_of(const Loop& loop);

/// For each register, whether its value changes along any of `axes`. A reduction's does not along the row.
std::vector<bool> varies_along(const Loop& loop, const Axes& axes);

/// For each register, how many reductions must finish, one after the other, before it can be computed.
std::vector<int> stages_of(const Loop& loop);

}  // namespace stoker
