#pragma once

#include <optional>
#include <vector>

#include "fuse/partition.h"

namespace stoker {

/// Reduced precision is a choice of how values are stored: loops always compute in float32, and heads sum in 32 bits.
class Storage {
 public:
  Storage(const Graph& graph, const Traits& traits, const Partition& partition);

  /// The dtype of the buffer of a value that is neither an input nor an output.
  DType of(Value value) const;
  /// The dtype in which a head wants its first operand, or another one.
  DType of_operand(const Op& head, bool is_other = false) const;
  /// The dtype in which a library gives the head's result.
  DType of_spill(const Op& head) const;

 private:
  /// What is known of a float32 value's magnitude.
  enum class Range : std::uint8_t {
    unknown,
    activation,  ///< It comes from a narrow product, by ops that keep its scale.
    huge,        ///< It comes from a constant beyond float16, such as a mask's -1e9.
  };

  struct Facts {
    Range range = Range::unknown;
    std::optional<DType> levels;     ///< The dtype of 8 bits that holds it exactly.
    DType factors = DType::float32;  ///< For a head's result, what its first operand is multiplied as.
    bool is_narrow_factor = false;
    bool is_read_exactly = false;
  };

  Range range_of(const Op& op) const;
  std::optional<DType> levels_of(const Op& op) const;
  DType factors_for(const Op& head) const;

  const Traits* traits_;
  std::vector<Facts> facts_;  // by the id of a value
};

/// A loop that only moves levels copies the bytes themselves, and one that takes their maximum pads with the lowest
/// level.
void simplify_level_moves(Loop& loop, const std::vector<Buffer>& buffers);

}  // namespace stoker
