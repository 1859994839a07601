#include <algorithm>
#include <array>
#include <cmath>

#include "base/strided.h"
#include "host/kernels.h"

namespace stoker::host {
namespace {

// Gives a number a name: the result has no elements, and the input's value as its first size.
HostKernel as_size(const Settings& /*settings*/) {
  return [](Inputs inputs) {
    const int64_t size = to_integers(inputs[0]).at(0);
    if (size < 0) fail(ErrorKind::input, "{} is used as a size", size);
    return Tensors{Tensor(DType::boolean, {size, 0})};
  };
}

std::string first_elements(const Tensor& tensor, int64_t most) {
  const int64_t count = std::clamp<int64_t>(most, 0, tensor.size());
  const Tensor head(tensor.dtype(), {count}, tensor.data());
  const std::string shown =
      tensor.dtype() == DType::string ? join(head.values<std::string>(), " ") : join(to_doubles(head), " ");
  return text("[{}{}]", shown, count < tensor.size() ? "..." : "");
}

// (condition, what to show...)
HostKernel assertion(const Settings& settings) {
  return [most = settings.integer("summarize")](Inputs inputs) {
    if (std::ranges::count(inputs[0].values<bool>(), false) == 0) return Tensors{};
    fail(ErrorKind::input, "assertion failed: {}",
         join(inputs.subspan(1), " ", [&](const Tensor& x) { return first_elements(x, most); }));
  };
}

HostKernel check_finite(const Settings& settings) {
  return [message = settings.string("message")](Inputs inputs) {
    for (const double value : to_doubles(inputs[0])) {
      if (!std::isfinite(value)) fail(ErrorKind::input, "{}: the tensor holds {}", message, value);
    }
    Tensor copy(inputs[0].dtype(), inputs[0].shape());
    copy_elements(inputs[0], copy);
    return Tensors{copy};
  };
}

constexpr auto kernels = std::to_array<Kernel>({
    {"as_size", as_size},
    {"assert", assertion, false},
    {"check_finite", check_finite},
});

}  // namespace

std::span<const Kernel> control_kernels() { return kernels; }

}  // namespace stoker::host
