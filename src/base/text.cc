// The whole library comes first, since it specializes formatters that our header uses.
// clang-format off
#include <fmt/format.h>

#include "base/text.h"
// clang-format on

namespace stoker {

std::string vtext(fmt::string_view pattern, fmt::format_args arguments) { return fmt::vformat(pattern, arguments); }

std::string describe(const Tensor& tensor) { return text("{}[{}]", tensor.dtype(), join(tensor.shape(), ",")); }

}  // namespace stoker
