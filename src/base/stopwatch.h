#pragma once

#include <cstdint>
#include <functional>
#include <vector>

namespace stoker {

class Stopwatch {
 public:
  Stopwatch();
  double seconds() const;

 private:
  std::int64_t start_;
};

double median(std::vector<double> samples);

/// The median of what `measure` returns, over at least five calls and about `seconds`.
double median_of_repeats(double seconds, const std::function<double()>& measure);

}  // namespace stoker
