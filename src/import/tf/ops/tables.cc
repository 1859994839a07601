#include <array>

#include "import/tf/ops/settings.h"
#include "import/tf/rules.h"

namespace stoker::tf {
namespace {

// The first input is the table, as host/tables.h describes it.
Value changed(const Node& node, std::string kernel, const Values& operands,
              std::map<std::string, Tensor> settings = {}) {
  return node.host(std::move(kernel), joined(Values{node.input(0)}, operands), {node.input(0).type()},
                   std::move(settings))[0];
}

Value fill(const Node& node, Builder& /*b*/) { return changed(node, "table_fill", {node.input(1), node.input(2)}); }

Value insert(const Node& node, Builder& /*b*/) { return changed(node, "table_insert", {node.input(1), node.input(2)}); }

Value remove(const Node& node, Builder& /*b*/) { return changed(node, "table_remove", {node.input(1)}); }

Value fill_from_file(const Node& node, Builder& b) {
  return changed(node, "table_fill_from_text", {b.constant(host::attribute(node.asset(1)))},
                 {{"key_index", host::attribute(node.attr<int64_t>("key_index"))},
                  {"value_index", host::attribute(node.attr<int64_t>("value_index"))},
                  setting<int64_t>(node, "vocab_size", -1),
                  setting<int64_t>(node, "offset", 0),
                  setting<std::string>(node, "delimiter", "\t")});
}

// (table, keys, default)
Value find(const Node& node, Builder& /*b*/) {
  const Type type{node.input(2).dtype(), joined(node.input(1).shape(), node.input(0).shape())};
  return node.host("table_find", node.inputs(), {type})[0];
}

Value size(const Node& node, Builder& /*b*/) {
  return node.host("table_size", {node.input(0)}, {{DType::int64, {}}})[0];
}

Values export_entries(const Node& node, Builder& /*b*/) {
  const Shape count{node.fresh_size()};
  return node.host("table_export", {node.input(0)},
                   {{node.attr<TypeCode>("Tkeys").dtype(), count},
                    {node.attr<TypeCode>("Tvalues").dtype(), joined(count, node.input(0).shape())}});
}

constexpr auto modifies = Rule::Write::modifies;

constexpr auto rules = std::to_array<Rule>({
    {.op = "InitializeTable", .lower = fill, .write = modifies},
    {.op = "InitializeTableFromTextFile", .lower = fill_from_file, .write = modifies},
    {.op = "InitializeTableFromTextFileV2", .lower = fill_from_file, .write = modifies},
    {.op = "InitializeTableV2", .lower = fill, .write = modifies},
    {"LookupTableExport", export_entries, "keys values "},
    {"LookupTableExportV2", export_entries, "keys values "},
    {"LookupTableFind", find},
    {"LookupTableFindV2", find},
    {.op = "LookupTableImport", .lower = fill, .write = modifies},
    {.op = "LookupTableImportV2", .lower = fill, .write = modifies},
    {.op = "LookupTableInsert", .lower = insert, .write = modifies},
    {.op = "LookupTableInsertV2", .lower = insert, .write = modifies},
    {.op = "LookupTableRemoveV2", .lower = remove, .write = modifies},
    {"LookupTableSize", size},
    {"LookupTableSizeV2", size},
});

}  // namespace

std::span<const Rule> table_rules() { return rules; }

}  // namespace stoker::tf
