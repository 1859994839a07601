#pragma once

#include <cstddef>
#include <memory>

namespace stoker {

/// Uninitialized memory aligned to a cache line. Large blocks ask for huge pages and return to the system when freed.
std::shared_ptr<std::byte> allocate(std::size_t size);
/// Pages that nothing else shares.
std::shared_ptr<std::byte> allocate_pages(std::size_t size);

}  // namespace stoker
