#include "harness.h"

#include <unistd.h>

#include <cstdint>
#include <filesystem>

#include "stoker/error.h"
#include "stoker/file.h"
#include "stoker/graph/graph.h"
#include "stoker/model.h"

namespace stoker::fuzz {

std::string stored(const std::string& name, const std::string& bytes) {
  const std::filesystem::path folder = "scratch-" + std::to_string(getpid());
  std::filesystem::create_directories(folder);
  write_file(folder / name, bytes);
  return folder / name;
}

void import_entries(const std::string& path) {
  const Model model(path);
  for (const std::string& signature : model.signatures()) model.graph({signature});
  if (model.signatures().empty()) model.graph({.fetches = model.final_nodes()});
}

}  // namespace stoker::fuzz

// NOLINTNEXTLINE(readability-identifier-naming)
extern "C" int LLVMFuzzerTestOneInput(const std::uint8_t* data, std::size_t size) {
  try {
    std::string bytes(data, data + size);
    stoker::fuzz::read(bytes);
  } catch (const stoker::Error& error) {
    if (error.kind() == stoker::ErrorKind::internal) throw;
  }
  return 0;
}
