#include "base/stopwatch.h"

#include <algorithm>
#include <chrono>

namespace stoker {
namespace {

std::int64_t nanoseconds() {
  return std::chrono::nanoseconds(std::chrono::steady_clock::now().time_since_epoch()).count();
}

}  // namespace

Stopwatch::Stopwatch() : start_(nanoseconds()) {}

double Stopwatch::seconds() const { return static_cast<double>(nanoseconds() - start_) * 1e-9; }

double median(std::vector<double> samples) {
  std::ranges::sort(samples);
  return samples.at(samples.size() / 2);
}

double median_of_repeats(double seconds, const std::function<double()>& measure) {
  std::vector<double> samples;
  for (const Stopwatch stopwatch; samples.size() < 5 || stopwatch.seconds() < seconds;) samples.push_back(measure());
  return median(std::move(samples));
}

}  // namespace stoker
