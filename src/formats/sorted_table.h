#pragma once

#include <cstdint>
#include <map>
#include <string>
#include <string_view>

namespace stoker {

/// Every entry of a LevelDB-style table, which is what a checkpoint's index is.
std::map<std::string, std::string> read_sorted_table(const std::string& path);

/// CRC32C in the rotated form that tables and checkpoints store.
std::uint32_t masked_checksum(std::string_view bytes);

}  // namespace stoker
