#include "base/memory.h"

#include <sys/mman.h>

#include <new>

#include "base/fail.h"

namespace stoker {

std::shared_ptr<std::byte> allocate(std::size_t size) {
  constexpr std::size_t huge_page = std::size_t{2} << 20;
  static constexpr std::align_val_t cache_line{64};
  if (size >= huge_page) return allocate_pages(size);
  return {static_cast<std::byte*>(::operator new(size, cache_line)),
          [](std::byte* block) { ::operator delete(block, cache_line); }};
}

std::shared_ptr<std::byte> allocate_pages(std::size_t size) {
  void* block = mmap(nullptr, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (block == MAP_FAILED) fail(ErrorKind::device, "out of memory: {} MiB more are needed", size >> 20);
  madvise(block, size, MADV_HUGEPAGE);
  return {static_cast<std::byte*>(block), [size](std::byte* mapped) { munmap(mapped, size); }};
}

}  // namespace stoker
