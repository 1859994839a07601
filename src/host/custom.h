#pragma once

#include <span>

#include "stoker/custom_op.h"

namespace stoker::host {

/// Null if none has that name.
const CustomOp* find_custom_op(std::span<const CustomOp> ops, std::string_view name);

HostCall make_custom_call(const CustomOp& op, NodeAttributes attributes);

/// Whether `make_custom_call` gave a call this name.
bool is_custom(std::string_view call_name);

/// The call that was saved under this name, with a kernel of Stoker's or of `ops`. Fails if there is none.
HostCall restore_call(std::string call_name, NodeAttributes attributes, std::span<const CustomOp> ops);

}  // namespace stoker::host
