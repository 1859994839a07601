#include "base/fail.h"

namespace stoker {

void vfail(ErrorKind kind, fmt::string_view pattern, fmt::format_args arguments) {
  throw Error(kind, vtext(pattern, arguments));
}

}  // namespace stoker
