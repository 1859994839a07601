#include "fuse/heads.h"

#include <map>

#include "base/fail.h"
#include "fuse/epilogue.h"
#include "fuse/index.h"
#include "ir/axes.h"
#include "ir/match.h"

namespace stoker {
namespace {

// An array whose axes have labels. It repeats along any label that it lacks.
struct Labelled {
  View view;
  std::string labels;

  Dim stride(char label) const { return contains(labels, label) ? view.place.strides[labels.find(label)] : 0; }
};

using LabelExtents = std::map<char, Dim>;

Shape extents_of(const LabelExtents& extents, const std::string& labels) {
  Shape shape;
  for (const char label : labels) shape.push_back(extents.at(label));
  return shape;
}

// The one stride that walks all of `labels` in order, if there is one.
std::optional<Dim> merged_stride(const Labelled& array, const std::string& labels, const LabelExtents& extents) {
  Shape strides;
  for (const char label : labels) strides.push_back(array.stride(label));
  const Shape shape = extents_of(extents, labels);
  const std::optional<Shape> merged = regroup(shape, strides, {product(shape)});
  return merged ? std::optional(merged->at(0)) : std::nullopt;
}

// The array with one axis for each group of labels.
std::optional<View> grouped(const Labelled& array, const std::string& batch, const std::string& rows,
                            const std::string& columns, const LabelExtents& extents) {
  View view{array.view.buffer, extents_of(extents, batch), {array.view.place.offset}};
  for (const char label : batch) view.place.strides.push_back(array.stride(label));
  for (const std::string& group : {rows, columns}) {
    const std::optional<Dim> stride = merged_stride(array, group, extents);
    if (!stride) return {};
    view.shape.push_back(product(extents_of(extents, group)));
    view.place.strides.push_back(*stride);
  }
  return view;
}

// Gives axes of 1 the strides of a dense matrix, and says whether a BLAS can read the result.
bool make_matrix(View& view) {
  const std::size_t row = view.shape.size() - 2;
  const std::size_t column = row + 1;
  Shape& strides = view.place.strides;
  if (product(view.shape) == 0) return true;  // Nothing reads it.
  if (view.shape[column] == 1) strides[column] = 1;
  if (view.shape[row] == 1) strides[row] = strides[column] == 1 ? view.shape[column] : 1;
  const auto repeats = [&](std::size_t axis) { return strides[axis] == 0; };
  const auto descends = [](const Dim& stride) { return stride != 0 && (-stride).is_known_nonnegative(); };
  return (strides[row] == 1 || strides[column] == 1) && !repeats(row) && !repeats(column) &&
         std::ranges::none_of(strides, descends);
}

struct Operand {
  Value value;
  std::string labels;
};

class Layouts {
 public:
  Layouts(const Op& op, const OperandSource& source) : op_(op), source_(source) {}

  HeadLayout product_of(Operand lhs, Operand rhs, const std::string& result) {
    note(lhs);
    note(rhs);
    // Libraries write rows of N, so N should be the result's last axis.
    const std::string varying = filtered(result, [&](char label) { return extents_[label] != 1; });
    if (op_.kind() == OpKind::dot && !varying.empty() && !contains(rhs.labels, varying.back())) std::swap(lhs, rhs);
    const std::string summed = filtered(lhs.labels, [&](char label) { return !contains(result, label); });
    const Shape& shape = op_.result().shape();
    const Labelled stored{{-1, shape, {0, dense_strides(shape)}}, result};
    const std::string rows = longest_run(lhs, rhs, stored);
    const std::string columns = longest_run(rhs, lhs, stored);
    const std::string batch = filtered(result, [&](char label) { return !contains(rows + columns, label); });
    Product head{matrix(lhs, batch, rows, summed, false), matrix(rhs, batch, summed, columns, false)};
    // Libraries take the batch's extents from the operands, so one of them must have each.
    for (std::size_t axis = 0; axis < batch.size(); ++axis) {
      if (head.lhs.shape[axis] == 1 || head.lhs.place.strides[axis] != 0 || head.rhs.place.strides[axis] != 0) continue;
      if (contains(lhs.labels, batch[axis])) {
        head.lhs = copied_matrix(lhs, batch, rows, summed);
      } else {
        head.rhs = copied_matrix(rhs, batch, summed, columns);
      }
    }
    return {head, positions(result, batch + rows + columns), static_cast<int>(columns.size())};
  }

  HeadLayout attention() {
    const auto& form = op_.get<Attention>();
    const Operand query{op_.input(0), form.query};
    const Operand key{op_.input(1), form.key};
    const Operand value{op_.input(2), form.value};
    for (const Operand& operand : {query, key, value}) note(operand);
    const auto not_in_scores = [&](char label) { return !contains(form.scores, label); };
    const std::string depth = filtered(form.key, not_in_scores);
    const std::string width = filtered(form.value, not_in_scores);
    const std::string keys(1, form.scores.back());
    std::string rows = filtered(form.scores, [&](char label) { return !contains(form.key + form.value, label); });
    if (rows.size() > 1)
      rows = {std::ranges::max(rows, {},
                               [&](char x) { return extents_[x].is_static() ? extents_[x].value() : INT64_MAX; })};
    const std::string batch = filtered(form.result, [&](char label) { return !contains(rows + width, label); });

    FusedAttention fused{matrix(query, batch, rows, depth, true),
                         matrix(key, batch, keys, depth, true),
                         matrix(value, batch, keys, width, true),
                         {},
                         {},
                         form};
    const auto per_score = [&](Value x) {
      const std::optional<View> view = source_.in_place(x, true);
      return grouped({view ? *view : source_.copied(x, axis_range(0, x.rank()), true), form.scores}, batch, rows, keys,
                     extents_);
    };
    if (form.biased) fused.bias = per_score(op_.input(3));
    if (form.masked) fused.mask = per_score(op_.inputs().back());
    return {fused, positions(form.result, batch + rows + width), 1};
  }

  View dense_view(Value value) const {
    const Shape& shape = value.shape();
    std::optional<View> view = source_.in_place(value, false);
    if (!view || !is_dense(*view)) view = source_.copied(value, axis_range(0, value.rank()), false);
    view->place.strides = dense_strides(shape);
    return *view;
  }

 private:
  void note(const Operand& operand) {
    for (int axis = 0; axis < operand.value.rank(); ++axis)
      extents_.emplace(operand.labels[axis], operand.value.dim(axis));
  }

  // The last labels of `own` alone that one stride walks, in it and in the result. The others become batch axes.
  std::string longest_run(const Operand& own, const Operand& other, const Labelled& result) const {
    std::string run = filtered(result.labels, [&](char label) { return !contains(other.labels, label); });
    const std::optional<View> view = source_.in_place(own.value, false);
    while (!merged_stride(result, run, extents_) || (view && !merged_stride({*view, own.labels}, run, extents_)))
      run.erase(0, 1);
    return run;
  }

  View matrix(const Operand& operand, const std::string& batch, const std::string& rows, const std::string& columns,
              bool by_rows) const {
    const std::optional<View> view = source_.in_place(operand.value, false);
    std::optional<View> direct = view ? grouped({*view, operand.labels}, batch, rows, columns, extents_) : std::nullopt;
    if (direct && make_matrix(*direct) && (!by_rows || direct->place.strides.back() == 1)) return *direct;
    return copied_matrix(operand, batch, rows, columns);
  }

  View copied_matrix(const Operand& operand, const std::string& batch, const std::string& rows,
                     const std::string& columns) const {
    const std::string others = filtered(operand.labels, [&](char label) { return !contains(rows + columns, label); });
    const View copy = source_.copied(operand.value, positions(operand.labels, others + rows + columns), false);
    std::optional<View> result = grouped({copy, operand.labels}, batch, rows, columns, extents_);
    if (!result || !make_matrix(*result))
      fail(ErrorKind::internal, "a dense copy of {} is no matrix", operand.value.type());
    return *result;
  }

  const Op& op_;
  const OperandSource& source_;
  LabelExtents extents_;
};

}  // namespace

HeadLayout lay_out_head(const Op& op, const OperandSource& source) {
  Layouts layouts(op, source);
  const Value x = op.input(0);
  const Axes in_order = axis_range(0, op.result().rank());
  if (op.kind() == OpKind::attention) return layouts.attention();
  if (op.kind() == OpKind::pool)
    return {Pooling{layouts.dense_view(x), op.get<Pool>(), op.result().shape()}, in_order, 1};
  if (op.kind() == OpKind::dot) {
    const auto& [lhs, rhs, result] = op.get<Dot>();
    return layouts.product_of({x, lhs}, {op.input(1), rhs}, result);
  }
  if (op.kind() == OpKind::conv && !is_pointwise(op)) {
    return {Convolution{layouts.dense_view(x), layouts.dense_view(op.input(1)), op.get<Window>(), op.result().shape()},
            in_order, 1};
  }
  // A pointwise convolution is a dense product whose weights have some leading axes of 1.
  std::string rows;
  for (int axis = 1; axis < x.rank(); ++axis) rows += static_cast<char>('a' + axis);
  std::string weights = "KN";
  while (weights.size() < op.input(1).rank()) weights.insert(0, 1, static_cast<char>('0' + weights.size()));
  return layouts.product_of({x, rows + "K"}, {op.input(1), weights}, rows + "N");
}

}  // namespace stoker
