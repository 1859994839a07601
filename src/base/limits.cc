#include "base/limits.h"

#include <utility>

#include "base/fail.h"
#include "base/strided.h"

namespace stoker::limits {

Tensor unstored_tensor(DType dtype, Extents shape) {
  if (element_count(shape) * size_of(dtype) > most_unstored_bytes) {
    fail(ErrorKind::file, "{}[{}] is past the limit of {} MiB for a tensor whose elements are not in the file", dtype,
         join(shape, ","), most_unstored_bytes >> 20);
  }
  return {dtype, std::move(shape)};
}

}  // namespace stoker::limits
