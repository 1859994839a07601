#include "steps.h"

#include <fmt/format.h>

#include <algorithm>

namespace stoker::cli {

void print_steps(const std::vector<Step>& steps, bool timed) {
  std::size_t work_width = 4;
  std::size_t method_width = 6;
  for (const Step& step : steps) {
    work_width = std::max(work_width, step.work.size());
    method_width = std::max(method_width, step.method.size());
  }
  if (timed) fmt::print("{:>9} {:>8} {:>6}  ", "us", "GFLOP/s", "GB/s");
  fmt::print("{:{}}  {:{}}  node\n", "work", work_width, "method", method_width);
  for (const Step& step : steps) {
    if (timed)
      fmt::print("{:9.1f} {:8.0f} {:6.0f}  ", step.ms * 1e3, step.flops / step.ms * 1e-6, step.bytes / step.ms * 1e-6);
    fmt::print("{:{}}  {:{}}  {}\n", step.work, work_width, step.method, method_width, step.source);
  }
}

}  // namespace stoker::cli
