#include <unordered_map>

#include "base/text.h"
#include "passes/rules.h"

namespace stoker {
namespace {

// Small constants are told apart by their bytes, and large ones by where they are.
std::string contents_of(const Tensor& tensor) {
  constexpr std::size_t most_compared = 4096;
  if (tensor.dtype() == DType::string || tensor.byte_size() > most_compared) return text("{}", tensor.data());
  return {static_cast<const char*>(tensor.data()), tensor.byte_size()};
}

std::string details_of(const Op& op) {
  if (op.kind() == OpKind::constant) return contents_of(op.get<Tensor>());
  if (op.kind() != OpKind::host) return to_string(op.attributes());
  std::string details = op.get<HostCall>().name;
  for (const auto& [name, value] : op.get<HostCall>().attributes)
    details += text(" {} {} {} {}", name, value.dtype(), join(value.shape()), contents_of(value));
  return details;
}

bool may_merge(const Op& op) {
  if (op.kind() == OpKind::host) return op.get<HostCall>().is_pure && op.results().size() == 1;
  return !is_opaque(op.kind()) && op.kind() != OpKind::recurrence;
}

std::string key_of(const Op& op) {
  return text("{} {} {} {} {}", name_of(op.kind()), op.origin().off_gpu && !op.inputs().empty(), op.result().type(),
              join(op.inputs(), ",", [](Value input) { return std::to_string(input.id()); }), details_of(op));
}

}  // namespace

bool merge_common(Graph& graph) {
  std::unordered_map<std::string, Value> seen;
  bool merged = false;
  for (const Op* op : graph.ops()) {
    if (!may_merge(*op)) continue;
    const auto [first, is_new] = seen.try_emplace(key_of(*op), op->result());
    if (is_new) continue;
    graph.replace_uses(op->result(), first->second);
    graph.erase_if_unused(op->result());
    merged = true;
  }
  return merged;
}

}  // namespace stoker
