#pragma once

#include <cstdint>
#include <string_view>

#include "base/fail.h"
#include "stoker/tensor.h"

namespace stoker::host {

/// Reads the little-endian fields of a file that a model is given as a string.
class ByteReader {
 public:
  explicit ByteReader(std::string_view bytes) : rest_(bytes) {}

  bool is_at_end() const { return rest_.empty(); }

  std::string_view bytes(std::size_t count) {
    if (count > rest_.size()) fail(ErrorKind::input, "the file ends {} bytes too early", count - rest_.size());
    const std::string_view taken = rest_.substr(0, count);
    rest_.remove_prefix(count);
    return taken;
  }

  /// An unsigned field of up to four bytes.
  std::int64_t number(int width) {
    const std::string_view field = bytes(width);
    std::int64_t value = 0;
    for (int i = width - 1; i >= 0; --i) value = value * 256 + static_cast<std::uint8_t>(field[i]);
    return value;
  }

 private:
  std::string_view rest_;
};

inline std::string_view file_in(const Tensor& tensor) {
  if (tensor.dtype() != DType::string || tensor.size() != 1)
    fail(ErrorKind::input, "a file must be one string, not {}", describe(tensor));
  return tensor.values<std::string>()[0];
}

}  // namespace stoker::host
