#include <array>

#include "base/strided.h"
#include "import/tf/ops/ragged.h"
#include "import/tf/ops/settings.h"
#include "import/tf/rules.h"

namespace stoker::tf {
namespace {

using Strings = std::vector<std::string>;
using TypeCodes = std::vector<TypeCode>;

// The keys of the sparse features, then of the dense ones, then of the ragged ones.
Strings keys_of(const Node& node, std::size_t first_default) {
  if (node.op() == "ParseSingleExample")
    return joined(node.attr<Strings>("sparse_keys", {}), node.attr<Strings>("dense_keys", {}));
  Strings keys;
  for (std::size_t input = 2; input < first_default; ++input) {
    const Tensor some = node.tensor(input);
    if (some.dtype() != DType::string) fail(ErrorKind::model, "its input {} is no key", input);
    keys.insert(keys.end(), some.values<std::string>().begin(), some.values<std::string>().end());
  }
  return keys;
}

// What the kernel is asked for, feature by feature.
struct Request {
  Values defaults;
  Strings layouts;
  Extents widths;
  std::vector<Type> results;

  void add_ragged(const Node& node, DType dtype, const Dim& rows, Builder& b) {
    defaults.push_back(b.scalar(dtype, 0));
    layouts.emplace_back("ragged");
    widths.push_back(1);
    results.insert(results.end(), {{dtype, {node.fresh_size()}}, {DType::int64, {rows + 1}}});
  }

  // A feature whose first size is open is padded to the longest.
  void add_dense(const Node& node, Value fallback, const Extents& shape, const Dim& rows) {
    const bool is_padded = !shape.empty() && shape[0] < 0;
    defaults.push_back(fallback);
    layouts.emplace_back(is_padded ? "padded" : "dense");
    widths.push_back(element_count(part(shape, is_padded ? 1 : 0)));
    results.push_back(
        {fallback.dtype(), is_padded ? Shape{rows, node.fresh_size(), widths.back()} : Shape{rows, widths.back()}});
  }
};

// (serialized, names and keys in a form that differs by op, a default for each dense feature). One example alone gives
// results without an axis for the batch.
Values parse_examples(const Node& node, Builder& b) {
  const Shape batch = node.input(0).shape();
  const Dim rows = product(batch);
  const auto sparse_types = node.attr<TypeCodes>("sparse_types", {});
  const auto dense_shapes = node.attr<std::vector<PartialShape>>("dense_shapes", {});
  const auto ragged_types = node.attr<TypeCodes>("ragged_value_types", {});
  const auto split_types = node.attr<TypeCodes>("ragged_split_types", {});
  if (batch.size() > 1 || dense_shapes.size() >= node.inputs().size() || split_types.size() != ragged_types.size())
    fail(ErrorKind::model, "its inputs do not fit its features");
  const std::size_t first_default = node.inputs().size() - dense_shapes.size();

  Request request;
  for (const TypeCode type : sparse_types) request.add_ragged(node, type.dtype(), rows, b);
  for (std::size_t i = 0; i < dense_shapes.size(); ++i) {
    if (!dense_shapes[i].extents) fail(ErrorKind::model, "a dense feature has no shape");
    request.add_dense(node, node.input(first_default + i), *dense_shapes[i].extents, rows);
  }
  for (const TypeCode type : ragged_types) request.add_ragged(node, type.dtype(), rows, b);
  const Values parsed = node.host("parse_examples", joined(Values{node.input(0)}, request.defaults), request.results,
                                  {{"keys", host::attribute(keys_of(node, first_default))},
                                   {"layouts", host::attribute(request.layouts)},
                                   {"widths", host::attribute(request.widths)}});

  auto next = parsed.begin();
  std::array<Values, 3> sparse;
  for (std::size_t i = 0; i < sparse_types.size(); ++i, next += 2) {
    const Dim count = next[0].dim(0);
    const Values parts = batch.empty()
                             ? Values{b.iota(DType::int64, {count, 1}, 0), next[0], b.sizes(DType::int64, {1}, {count})}
                             : to_sparse(node, next[0], {next[1]}, b);
    for (std::size_t j = 0; j < sparse.size(); ++j) sparse[j].push_back(parts[j]);
  }
  Values results = joined(joined(sparse[0], sparse[1]), sparse[2]);
  for (const PartialShape& declared : dense_shapes) {
    Shape shape = to_shape(*declared.extents);
    if (next->rank() == 3) shape[0] = next->dim(1);
    results.push_back(b.reshape(*next++, joined(batch, shape)));
  }
  Values splits;
  for (const TypeCode type : split_types) {
    results.push_back(*next++);
    splits.push_back(b.cast(*next++, type.dtype()));
  }
  return joined(results, splits);
}

int count_features(const NodeDef& node, std::string_view output_arg) {
  const auto* types = node.find<TypeCodes>(output_arg.starts_with("sparse")  ? "sparse_types"
                                           : output_arg.starts_with("dense") ? "Tdense"
                                                                             : "ragged_value_types");
  return types != nullptr ? static_cast<int>(types->size()) : 0;
}

// (records, a default for each column)
Values decode_csv(const Node& node, Builder& /*b*/) {
  const Shape shape = node.input(0).shape();
  std::vector<Type> types;
  for (const Value fallback : part(node.inputs(), 1)) types.push_back({fallback.dtype(), shape});
  return node.host("parse_csv", node.inputs(), types,
                   {setting<std::string>(node, "field_delim", ","), setting(node, "use_quote_delim", true),
                    setting<std::string>(node, "na_value", ""), setting<Extents>(node, "select_cols", {})});
}

constexpr std::string_view outputs =
    "sparse_indices sparse_values sparse_shapes dense_values ragged_values ragged_row_splits ";

constexpr auto rules = std::to_array<Rule>({
    {"DecodeCSV", decode_csv},
    {"ParseExample", parse_examples, outputs, count_features},
    {"ParseExampleV2", parse_examples, outputs, count_features},
    {"ParseSingleExample", parse_examples, outputs, count_features},
});

}  // namespace

std::span<const Rule> record_rules() { return rules; }

}  // namespace stoker::tf
