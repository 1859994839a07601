#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace stoker::host {

/// A hash table from bytes to bytes that lies in one string and is read in place. The empty string is an empty table.
///
/// In 64-bit words: the number of entries, the number of slots, and for each slot the offset of its entry or zero. An
/// entry is a key and a value, each after its length. Every read is checked, since the string may come from a file.
class FlatTable {
 public:
  struct Entry {
    std::string_view key;
    std::string_view value;
  };

  explicit FlatTable(std::string_view bytes) : bytes_(bytes) {}
  /// Of entries with one key, the last counts.
  static std::string pack(const std::vector<Entry>& entries);

  std::int64_t size() const;
  std::optional<std::string_view> find(std::string_view key) const;
  std::vector<Entry> entries() const;

 private:
  std::uint64_t word(std::uint64_t index) const;
  Entry entry_at(std::uint64_t offset) const;
  /// The index of the word that points to the key's entry, or that would.
  std::uint64_t slot_of(std::string_view key) const;

  std::string_view bytes_;
};

/// Writes and reads bytes after their length.
void append_counted(std::string& target, std::string_view bytes);
std::string_view take_counted(std::string_view& rest);

}  // namespace stoker::host
