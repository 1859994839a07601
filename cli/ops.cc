#include <fmt/format.h>
#include <fmt/ranges.h>

#include "arguments.h"

namespace stoker::cli {
namespace {

void print_families(std::string_view format, const std::vector<OpFamily>& families) {
  std::size_t count = 0;
  for (const OpFamily& family : families) count += family.ops.size();
  fmt::print("\n## {0}\n\nStoker runs these {1} of {0}'s ops.\n\n| family | ops |\n| --- | --- |\n", format, count);
  for (const auto& [name, ops] : families) fmt::print("| {} | {} |\n", name, fmt::join(ops, ", "));
}

}  // namespace

void print_ops() {
  fmt::print("# Supported ops\n\n`stoker ops` prints this page.\n");
  print_families("TensorFlow", supported_ops());
  print_families("TensorFlow Lite", supported_builtins());
  fmt::print("\nA Flex op in a .tflite file runs if the first table has it.\n");
}

}  // namespace stoker::cli
