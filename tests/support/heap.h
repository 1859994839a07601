#pragma once

#include <malloc.h>

#include <cstdint>
#include <functional>

namespace stoker::testing {

/// The bytes in use on the heap after `call(0)` up to `call(count - 1)`.
inline int64_t heap_after(int count, const std::function<void(int)>& call) {
  for (int i = 0; i < count; ++i) call(i);
  return static_cast<int64_t>(mallinfo().uordblks);
}

}  // namespace stoker::testing
