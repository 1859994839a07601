#pragma once

#include "fuse/program.h"
#include "stoker/report.h"

namespace stoker {

/// A kernel's shape and cost at these sizes, for plans and profiles. `method` says how the back end runs it.
Step describe_step(const Kernel& kernel, const std::vector<Buffer>& buffers, const Bindings& sizes, std::string method);

/// Whether the kernel has nothing to store at these sizes.
bool is_idle(const Kernel& kernel, const Bindings& sizes);

/// The loop that does the kernel's work when its head sums over nothing at these sizes, which libraries refuse.
std::optional<Kernel> without_empty_head(const Kernel& kernel, const Bindings& sizes);

/// The view with its sizes as numbers.
View with_sizes(const View& view, const Bindings& sizes);

}  // namespace stoker
