#include "formats/checkpoint.h"

#include <cstring>

#include "formats/sorted_table.h"
#include "harness.h"
#include "stoker/error.h"

// The bytes are a shard and then its index, with the index's length in the last two.
void stoker::fuzz::read(std::string& bytes) {
  constexpr std::size_t footer_size = 48;
  std::uint16_t length = 0;
  if (bytes.size() < 2) return;
  std::memcpy(&length, &bytes[bytes.size() - 2], 2);
  if (length < footer_size || length > bytes.size() - 2) return;
  std::string index = bytes.substr(bytes.size() - 2 - length, length);
  // The footer starts with the offset of the second block, as a varint. The first block's checksum lies just before.
  const auto* footer = reinterpret_cast<const std::uint8_t*>(&index[length - footer_size]);
  const std::size_t end = footer[0] < 0x80 ? footer[0] : (footer[0] & 0x7F) | footer[1] << 7;
  if (end >= 4 && end <= length) {
    const std::uint32_t checksum = masked_checksum(std::string_view(index).substr(0, end - 4));
    std::memcpy(&index[end - 4], &checksum, 4);
  }
  stored("variables.data-00000-of-00001", bytes);
  const std::string path = stored("variables.index", index);
  Checkpoint checkpoint(path.substr(0, path.rfind('.')));
  for (const auto& [key, entry] : read_sorted_table(path)) {
    try {
      checkpoint.read(key);
    } catch (const Error& error) {
      if (error.kind() == ErrorKind::internal) throw;
    }
  }
}
