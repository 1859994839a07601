#pragma once

#include <vector>

#include "stoker/report.h"

namespace stoker::cli {

/// A table of a plan's steps. With `timed`, each has its time and the rates that it reaches.
void print_steps(const std::vector<Step>& steps, bool timed);

}  // namespace stoker::cli
