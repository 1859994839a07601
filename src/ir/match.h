#pragma once

#include <optional>

#include <limits>
#include "stoker/graph/graph.h"

/// Questions about a value's producers that passes and the fuser share.
namespace stoker {

/// The axes whose extent is not 1.
Axes varying_axes(const Shape& shape);

/// The op renumbers elements without moving or repeating any: a reshape, or a broadcast that only adds axes of 1.
bool keeps_order(const Op& op);

/// The value before any broadcasts.
Value before_broadcast(Value value);

/// Null unless the value is a constant.
const Tensor* constant_of(Value value);

/// The number, if the value is one number repeated.
std::optional<double> scalar_of(Value value);

/// Every size in an op's attributes.
Shape sizes_in(const Attributes& attributes);

/// The named sizes that any of `dims` mentions.
std::set<std::string> symbols_in(const Shape& dims);

/// Whether the named size is bound by an opaque op as it runs, and not by the inputs.
inline bool depends_on_data(const std::string& symbol) { return symbol.starts_with('?'); }
bool depends_on_data(const Shape& dims);

std::vector<Region> regions_of(const Attributes& attributes);

/// The named sizes that an op's results, attributes and regions mention.
std::set<std::string> symbols_at(const Op& op);

/// The op costs nothing, and whatever needs it may have a copy.
bool is_free(const Op& op);
/// It cannot fail, whatever the values of its operands.
bool is_harmless(const Op& op);
/// It has an effect, or names a size that others may use without reading its results.
bool matters_by_itself(const Op& op);

/// As a position in a loop's list, this stands for the list's length.
constexpr int64_t end_of_list = std::numeric_limits<int64_t>::min();

/// Convolutions, products and attention: the ops that a kernel is built around.
bool is_heavy(OpKind kind);

/// The convolution takes each pixel by itself, with all its channels.
bool is_pointwise(const Op& conv);

/// Only elementwise ops and reshapes lie between the value and a heavy op.
bool comes_from_epilogue(Value value);

/// The dtype of 8 bits that the op rounds to, if it does.
std::optional<DType> rounds_to(OpKind kind);

}  // namespace stoker
