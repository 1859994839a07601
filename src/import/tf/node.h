#pragma once

#include <string_view>

#include "base/dtype.h"
#include "eval/known.h"
#include "formats/tf_model.h"
#include "host/kernels.h"
#include "import/tf/files.h"
#include "ir/axes.h"
#include "stoker/custom_op.h"
#include "stoker/graph/builder.h"

namespace stoker::tf {

struct FlatNode;
struct ForeignOps;

/// What all the lowerings of one import share.
struct Context {
  ModelFiles files;
  std::span<const CustomOp> custom_ops;
  const ForeignOps& foreign_ops;
  int sizes_named = 0;
  std::map<const FlatNode*, int> times_lowered;  ///< Of each loop.
};

/// A TensorFlow node as its lowering sees it: attributes, and inputs that are already values of the Graph. A handle to
/// a variable or a table stands for what that holds when the node runs.
class Node {
 public:
  Node(const NodeDef& def, Values inputs, KnownValues& known, Builder& b, Context& context)
      : def_(&def), inputs_(std::move(inputs)), known_(&known), b_(&b), context_(&context) {}

  const std::string& op() const { return def_->op; }
  const Values& inputs() const { return inputs_; }
  Value input(std::size_t index) const;
  /// The same node on other inputs, to ask what is known of a value that the lowering has built.
  Node with_inputs(Values inputs) const { return {*def_, std::move(inputs), *known_, *b_, *context_}; }

  /// A size that depends on data, for a result of a host op.
  Dim fresh_size() const { return Dim::symbol(text("?{}", context_->sizes_named++)); }
  /// Calls a kernel of host/kernels.h. A pure call on known inputs is made at once, so its sizes are plain numbers.
  Values host(std::string name, Values inputs, const std::vector<Type>& results,
              std::map<std::string, Tensor> attributes = {}) const;
  /// The bytes of the file whose path is that input. Fails unless it is one of the model's assets.
  std::string asset(std::size_t index) const;

  /// An input's elements as sizes. Those that depend on data get a name, and must then not be negative.
  Shape sizes(std::size_t index) const;
  /// The same, if they depend on no data.
  std::optional<Shape> known_sizes(std::size_t index) const;
  std::optional<Tensor> known_tensor(std::size_t index) const { return known_->tensor(input(index)); }
  /// Inputs that must be known before the model runs.
  Tensor tensor(std::size_t index) const;
  Extents integers(std::size_t index) const;
  int64_t integer(std::size_t index) const;
  /// An input that lists axes of an array of `rank`, with negative ones resolved.
  Axes axes(std::size_t index, int rank) const;
  int axis(std::size_t index, int rank) const;

  /// Files leave out attributes that equal their default, so the lowering supplies it.
  template <class T>
  T attr(std::string_view key, const T& fallback) const {
    const T* found = def_->find<T>(key);
    return found != nullptr ? *found : fallback;
  }
  template <class T>
  const T& attr(std::string_view key) const {
    const T* found = def_->find<T>(key);
    if (found == nullptr) fail(ErrorKind::model, "it lacks the attribute {}", key);
    return *found;
  }
  int64_t int_attr(std::string_view key, int64_t fallback) const { return attr(key, fallback); }
  DType dtype_attr(std::string_view key, DType fallback) const;
  /// Whether `data_format` puts the channels before the spatial axes.
  bool channels_first() const { return attr<std::string>("data_format", "NHWC").starts_with("NC"); }

 private:
  const NodeDef* def_;
  Values inputs_;
  KnownValues* known_;
  Builder* b_;
  Context* context_;
};

/// Resolves a negative axis, and fails on one out of range.
int checked_axis(int64_t axis, int rank);

}  // namespace stoker::tf
