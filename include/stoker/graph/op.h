#pragma once

#include <string>
#include <string_view>
#include <variant>
#include <vector>

#include "stoker/graph/dim.h"
#include "stoker/quantization.h"
#include "stoker/tensor.h"

namespace stoker {

/// Operands are listed where there is more than the obvious. Elementwise ops take operands of one shape: broadcasting
/// is always an op of its own.
enum class OpKind : std::uint8_t {
  // Sources
  constant,  ///< Tensor
  sizes,     ///< Shape: an integer tensor whose elements depend on named sizes alone
  iota,      ///< Axis: each element's position along it

  // Elementwise, one operand
  cast,
  neg,
  abs,
  sign,
  floor,
  ceil,
  round,  ///< halves go to the even neighbour
  // The nearest number that a dtype of 8 bits holds, as a float. An engine stores it so, and multiplies it so.
  round_int8,
  round_uint8,
  round_float8,
  exp,
  expm1,
  log,
  log1p,
  sqrt,
  rsqrt,
  sin,
  cos,
  tan,
  asin,
  acos,
  atan,
  sinh,
  cosh,
  tanh,
  asinh,
  acosh,
  atanh,
  erf,
  erfc,
  logistic,
  logical_not,
  // Elementwise composites
  swish,
  gelu,
  gelu_tanh,
  // Elementwise, two operands
  add,
  sub,
  mul,
  div,  ///< integers round toward zero
  rem,  ///< takes the dividend's sign
  floor_div,
  floor_mod,
  pow,
  max,  ///< NaN wins, as in `min`
  min,
  atan2,
  logical_and,
  logical_or,
  equal,
  not_equal,
  less,
  less_equal,
  // Elementwise, three operands
  select,  ///< (condition, if true, if false)

  // Data movement
  broadcast,  ///< Axes: the result axis that each operand axis becomes, ascending; an operand's 1 stretches
  reshape,
  transpose,  ///< Axes: the operand axis that each result axis takes
  slice,      ///< Slice
  pad,        ///< Padding; (array, scalar fill)
  concat,     ///< Axis
  gather,     ///< Gather; (data, indices)

  // Contractions
  reduce,      ///< Reduce; the axes disappear
  dot,         ///< Dot
  conv,        ///< Window; (input [N,spatial...,C], filter [spatial...,C/groups,O], optional bias [O])
  pool,        ///< Pool; (input [N,spatial...,C])
  recurrence,  ///< Recurrence; (first state [N,S], sequences [T,...]..., unchanging...)

  // Opaque: any number of results, whose types are given. A size in them that nothing before has is bound when the op
  // has run, and by custom its name starts with a question mark.
  host,        ///< HostCall
  while_loop,  ///< WhileLoop
  branch,      ///< Branches; (int32 index, operands...)

  // Composites: each has exactly one expansion into primitives, so a back end may ignore them
  dense,           ///< (input [...,K], weights [K,N], optional bias [N])
  conv_transpose,  ///< Window of the convolution that it reverses; as conv, with a filter [spatial...,O,C]
  softmax,         ///< Axis
  layer_norm,      ///< Normalization; over the last axes, without scale and shift
  quantize,        ///< Grid; reals to the nearest stored integers, with halves away from zero
  dequantize,      ///< Grid; stored integers to float32
  update,          ///< (array [N,...], scalar index, row): the array with that row in its place
  attention,       ///< Attention; (query, key, value, bias if `biased`, mask if `masked`)
};

std::string_view name_of(OpKind kind);
std::optional<OpKind> find_op_kind(std::string_view name);

constexpr bool is_elementwise(OpKind kind) { return kind >= OpKind::cast && kind <= OpKind::select; }
constexpr bool is_unary(OpKind kind) { return kind >= OpKind::cast && kind <= OpKind::gelu_tanh; }
constexpr bool is_comparison(OpKind kind) { return kind >= OpKind::equal && kind <= OpKind::less_equal; }
/// The op only changes where elements are found, by an offset and strides or by renumbering.
constexpr bool is_view(OpKind kind) { return kind >= OpKind::broadcast && kind <= OpKind::slice; }
constexpr bool is_opaque(OpKind kind) { return kind >= OpKind::host && kind <= OpKind::branch; }
constexpr bool is_composite(OpKind kind) {
  return kind >= OpKind::dense || (kind >= OpKind::swish && kind <= OpKind::gelu_tanh);
}

using Axes = std::vector<int>;

struct Axis {
  int index;
};

/// Element i of the result, along each axis, is element `start + i * step` of the operand.
struct Slice {
  Shape starts;
  Extents steps;
};

struct Padding {
  Shape low;
  Shape high;
};

/// The result is data[:axis] + indices[batch_rank:] + data[axis+1:]. An index out of range is an error.
struct Gather {
  int axis;
  int batch_rank = 0;
};

enum class Reducer : std::uint8_t { sum, mean, product, max, min, all, any };

std::string_view name_of(Reducer reducer);

struct Reduce {
  Reducer reducer;
  Axes axes;  ///< ascending
};

/// An einsum of two operands. Every label stands in at least two of the three, and at most once in each.
struct Dot {
  std::string lhs;
  std::string rhs;
  std::string result;
};

/// One entry per spatial axis.
struct Window {
  Extents strides;
  Extents dilations;
  Padding padding;
};

/// Padding counts neither toward a maximum nor toward a mean.
struct Pool {
  Reducer reducer;  ///< max or mean
  Extents sizes;
  Window window;
};

struct Normalization {
  int rank;  ///< how many of the last axes
  double epsilon;
};

/// softmax(select(mask, scale * dot(query, key) + bias, masked_score)) over the last axis of `scores`, times value.
/// Labels are as in Dot. The bias and the mask have the scores' shape.
struct Attention {
  std::string query;
  std::string key;
  std::string value;
  std::string scores;
  std::string result;
  double scale = 1;
  bool biased = false;
  bool masked = false;
  double masked_score = 0;
  bool zeroes_masked = false;  ///< Masked weights are set to zero, which matters in a row with nothing visible.
};

/// The reals that a quantized value can stand for.
struct Grid {
  Quantization quantization;
  /// The range of the stored integers, which may be narrower than their dtype's.
  std::int64_t lowest = 0;
  std::int64_t highest = 0;
};

using HostKernel = std::function<std::vector<Tensor>(std::span<const Tensor>)>;

struct HostCall {
  /// The name and the attributes say all that the kernel does, and are what is saved.
  std::string name;
  std::map<std::string, Tensor> attributes;
  HostKernel kernel;
  /// False if two calls with equal inputs may differ, or if the call matters though nothing reads its results.
  bool is_pure = true;
};

class Graph;

/// A graph within an op. It reads nothing but its own inputs, and shares the named sizes of the graph around it.
using Region = std::shared_ptr<const Graph>;

/// Operands: (whether to start, carried..., unchanging..., lists...). Results: (carried..., lists...).
/// The body takes (carried..., unchanging...), and gives (whether to go on, carried..., then for each list a position
/// and the row to write there). A list whose result has another length grows as needed, with zeros in any gap; the
/// lowest int64, as a position, appends.
struct WhileLoop {
  Region body;
  int list_count = 0;
};

/// The region at the index runs, or the last if there is none.
struct Branches {
  std::vector<Region> regions;
};

/// A recurrent layer. The result is the state before and after each step, [T+1,N,S], where a state is its parts side by
/// side. The cell takes (parts [N,width]..., a step of each sequence..., unchanging...) and gives the next parts, by
/// `dense` ops with constant weights, elementwise ops and views.
struct Recurrence {
  Region cell;
  int sequence_count = 0;
};

using Attributes = std::variant<std::monostate, Tensor, Shape, Axis, Axes, Slice, Padding, Gather, Reduce, Dot, Window,
                                Pool, Normalization, Attention, HostCall, WhileLoop, Branches, Recurrence, Grid>;

/// Spells out everything but the elements of a large tensor.
std::string to_string(const Attributes& attributes);

struct Type {
  DType dtype;
  Shape shape;

  std::string to_string() const;
  bool operator==(const Type&) const = default;
};

}  // namespace stoker
