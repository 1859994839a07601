#pragma once

#include "base/text.h"
#include "stoker/error.h"

namespace stoker {

[[noreturn]] void vfail(ErrorKind kind, fmt::string_view pattern, fmt::format_args arguments);

template <class... Arguments>
[[noreturn]] void fail(ErrorKind kind, fmt::format_string<Arguments...> pattern, Arguments&&... arguments) {
  vfail(kind, pattern.str, fmt::make_format_args(arguments...));
}

}  // namespace stoker
