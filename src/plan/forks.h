#pragma once

#include <vector>

#include "fuse/program.h"

namespace stoker {

/// Neighbouring kernels that fall into two or more branches, of which none needs anything from another.
struct Fork {
  int first = 0;
  int end = 0;
  std::vector<std::vector<int>> branches;  ///< The numbers of their kernels, the longest branch first.
};

std::vector<Fork> find_forks(const Program& program);

}  // namespace stoker
