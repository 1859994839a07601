#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>

#include "request.h"

namespace stoker::cli {
namespace {

std::string first_elements(const Tensor& tensor, std::size_t count) {
  if (tensor.dtype() == DType::string)
    return fmt::format("{:?}", fmt::join(tensor.values<std::string>().first(count), " "));
  const Tensor head(tensor.dtype(), {static_cast<std::int64_t>(count)}, tensor.data());
  if (tensor.dtype() >= DType::float16)
    return fmt::format("{:.6g}", fmt::join(head.cast(DType::float64).values<double>(), " "));
  if (tensor.dtype() == DType::uint64) return fmt::format("{}", fmt::join(head.values<std::uint64_t>(), " "));
  return fmt::format("{}", fmt::join(head.cast(DType::int64).values<std::int64_t>(), " "));
}

void print_view(const std::string& name, const Tensor& tensor) {
  const std::int64_t shown = std::min<std::int64_t>(tensor.size(), tensor.dtype() >= DType::float16 ? 10 : 20);
  fmt::print("{}: {}[{}] = {}{}\n", name, name_of(tensor.dtype()), fmt::join(tensor.shape(), ","),
             first_elements(tensor, shown), shown < tensor.size() ? " ..." : "");
}

}  // namespace

void run(const Arguments& arguments) {
  const std::vector<std::string>& targets = arguments.output_archives;
  if (!targets.empty() && targets.size() != std::max<std::size_t>(arguments.input_archives.size(), 1)) {
    throw Error(ErrorKind::usage, fmt::format("there are {} --inputs and {} --outputs; give one of each for every call",
                                              arguments.input_archives.size(), targets.size()));
  }
  const Request request = open_request(arguments);
  const Session session(request.model, request.entry, arguments.options);
  prepare(session, request, arguments);
  for (std::size_t call = 0; call < request.calls.size(); ++call) {
    const NamedTensors results = session.run(with_seeded_inputs(request.calls[call], request, false));
    if (!targets.empty()) {
      write_npz(targets[call], results);
      continue;
    }
    for (const auto& [name, tensor] : results) print_view(name, tensor);
  }
}

}  // namespace stoker::cli
