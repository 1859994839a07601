#include <array>

#include "stoker/options.h"

namespace stoker {

std::string_view name_of(Precision precision) {
  constexpr std::array names{"fp32", "tf32", "fp16", "bf16", "fp8", "int8"};
  return names.at(static_cast<std::size_t>(precision));
}

}  // namespace stoker
