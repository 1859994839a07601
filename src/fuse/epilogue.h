#pragma once

#include <optional>
#include <vector>

#include "fuse/program.h"

/// Libraries take an epilogue as a list of simple steps. This reads one that way, as far as it goes.
namespace stoker {

Register head_register(const Loop& epilogue);
/// The instruction that reads the register, if one alone does, and once.
std::optional<Register> only_reader(const Loop& loop, Register r);
/// What a load or a store visits, as an array of `shape`, if strides can say.
std::optional<View> view_of(const Loop& loop, const Instruction& access, const Shape& shape);

/// x -> op(x), op(x, scalar) or op(x, array)
struct Link {
  OpKind op;
  std::optional<double> scalar;
  std::optional<View> array;  ///< In the shape of the head's result.
  Register result;
};

struct Chain {
  std::vector<Link> links;
  /// Where the last link's result goes, if that is all the epilogue does and strides can say.
  std::optional<View> target;
};

/// `shape` is that of the head's result, such as [batch..., M, N].
Chain chain_of(const Loop& epilogue, const Shape& shape);

/// What is left to do once a library has applied the first `count` links and written its result to the spill buffer.
Loop remainder_of(const Kernel& kernel, const Chain& chain, std::size_t count);
/// The same, once that holds the register `done`.
Loop remainder_of(const Kernel& kernel, Register done);

/// Whether the array holds one value for each column, densely.
bool is_per_column(const View& array);

/// Whether the link adds a constant with one value for each column.
bool is_bias(const Link& link, const std::vector<Buffer>& buffers);

/// Whether it is laid out row-major without gaps.
bool is_dense(const View& array);

}  // namespace stoker
