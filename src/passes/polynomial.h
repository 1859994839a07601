#pragma once

#include <optional>
#include <vector>

#include "stoker/graph/builder.h"

/// People write one formula in many ways: x / sqrt(v) or x * rsqrt(v), (x - m) * r or x * r - m * r. Multiplied out,
/// these are one polynomial, and that is what composites are recognized by.
namespace stoker {

/// A value as it lies within a larger array, the frame, with broadcasts and axes of 1 seen through.
struct Placed {
  Value value;
  Axes axes;  ///< The frame's axis for each of the value's varying axes.

  bool operator==(const Placed&) const = default;
};

/// A value in the frame of its own shape.
Placed place(Value value);
/// An operand of the elementwise op that computes `result`, in the same frame.
Placed operand_of(const Placed& result, int index);
/// The placed value as an array of the frame's shape.
Value spread(const Placed& placed, const Shape& frame, Builder& b);

struct Factor {
  Placed base;
  int power = 1;

  bool operator==(const Factor&) const = default;
};

struct Monomial {
  double coefficient = 1;
  std::vector<Factor> factors;
};

using Polynomial = std::vector<Monomial>;

/// Every value within a few steps of arithmetic below `root`, nearest first.
std::vector<Placed> nearby_operands(const Placed& root);

/// Multiplies out the arithmetic that lies between `root` and the `variables`. Anything else stays one factor.
Polynomial multiply_out(const Placed& root, const std::vector<Placed>& variables);

/// The same factors in any order.
bool same_factors(const Monomial& a, const Monomial& b);

/// The same terms in any order, with coefficients as close as constants written to four digits are.
bool same_polynomial(const Polynomial& a, const Polynomial& b);

}  // namespace stoker
