#pragma once

#include <array>
#include <cstdint>
#include <vector>

namespace stoker::host {

/// The discrete Fourier transform of one length, in O(n log n) for any n.
class Fourier {
 public:
  /// Rows are transformed side by side, one in each lane, which lets every step be vector arithmetic.
  static constexpr int lanes = 4;
  struct Point {
    std::array<double, lanes> real{};
    std::array<double, lanes> imaginary{};
  };
  using Rows = std::vector<Point>;

  explicit Fourier(std::int64_t length);

  /// In place. `rows` must have the length.
  void transform(Rows& rows);

 private:
  void transform_power_of_two(Rows& rows);

  Rows roots_;
  Rows scratch_;
  // For a length that is no power of two.
  Rows chirp_;
  Rows chirp_spectrum_;
};

}  // namespace stoker::host
