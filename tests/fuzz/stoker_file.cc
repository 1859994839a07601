#include <crc32c/crc32c.h>

#include <cstring>

#include "harness.h"

// The offsets are those of docs/format.md.
void stoker::fuzz::read(std::string& bytes) {
  struct {
    std::uint64_t file_size, blob_count, manifest_size;
  } header{};
  constexpr std::size_t checked_from = 16;
  if (bytes.size() < checked_from + sizeof header) return;
  std::memcpy(&header, &bytes[checked_from], sizeof header);
  const std::uint32_t checksum =
      crc32c::Crc32c(bytes.substr(checked_from, sizeof header + 24 * header.blob_count + header.manifest_size));
  std::memcpy(&bytes[checked_from - sizeof checksum], &checksum, sizeof checksum);
  import_entries(stored("model.stoker", bytes));
}
