#pragma once

#include <functional>
#include <vector>

#include "stoker/graph/builder.h"

namespace stoker {

/// Returns a value equal to the op's result, built before the op, or an empty Value where it does not apply. Whatever
/// a rule builds and does not return is cleared away.
using Rule = std::function<Value(const Op&, Builder&)>;
using Rules = std::vector<Rule>;

/// Applies the first rule that fits to each op, and to the ops that this builds, until none fits anywhere.
/// Opaque ops, and the regions within them, are passed over. Returns whether anything changed.
bool rewrite(Graph& graph, const Rules& rules);

/// Called after each pass, with its name.
using PassObserver = std::function<void(std::string_view pass, const Graph&)>;

/// Stoker's own passes: everything that pays on any device. A Session runs them itself.
void optimize(Graph& graph, const PassObserver& observe = {});

}  // namespace stoker
