#pragma once

#include <optional>
#include <set>
#include <string>

#include "import/tf/flatten.h"

namespace stoker::tf {

/// Whether the op stands for a lookup table. A table is a variable that holds what host/tables.h describes.
bool is_table(const NodeDef& node);

/// What a table holds at first.
Tensor empty_table(const NodeDef& node);

/// The ops that stand for a variable.
std::span<const std::string_view> variable_ops();

/// Whether the op stands for a variable: a resource's handle, a TF1 reference or a table.
bool is_variable(const NodeDef& node);

/// For each feed of a FlatGraph, the variable that it is a handle of, if any. Those beyond its end are none.
using Handles = std::vector<std::optional<std::string>>;

/// The name by which every graph of a model knows the variable behind `tensor`, if there is one behind it.
std::optional<std::string> variable_behind(const FlatGraph& flat, const Handles& handles, Endpoint tensor);

/// The node that stands for the table of that name; null if there is none.
const NodeDef* find_table(const FlatGraph& flat, const std::string& name);

/// The handles among what a node feeds to its regions.
Handles handles_in_regions(const FlatGraph& flat, const Handles& handles, const FlatNode& node);

/// The nodes that write each variable, themselves or in their regions, in order.
std::map<std::string, std::vector<int>> find_writers(const FlatGraph& flat, const Handles& handles = {});

/// The variables that any of the model's signatures writes.
std::set<std::string> written_variables(const MetaGraph& meta);

}  // namespace stoker::tf
