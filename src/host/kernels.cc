#include "host/kernels.h"

#include <algorithm>

namespace stoker::host {

const Tensor& Settings::tensor(const std::string& key) const {
  const auto found = values_->find(key);
  if (found == values_->end()) fail(ErrorKind::model, "a host op lacks the attribute {}", key);
  return found->second;
}

const std::string& Settings::string(const std::string& key) const {
  const Tensor& held = tensor(key);
  if (held.dtype() != DType::string || held.size() != 1) fail(ErrorKind::model, "the attribute {} is no string", key);
  return held.values<std::string>()[0];
}

HostCall make_call(std::string name, std::map<std::string, Tensor> attributes) {
  for (const auto family : {
           order_kernels(),   random_kernels(),    audio_kernels(),     bits_kernels(),
           special_kernels(), matrix_kernels(),    detection_kernels(), fourier_kernels(),
           picture_kernels(), scatter_kernels(),   control_kernels(),   record_kernels(),
           ragged_kernels(),  selection_kernels(), sparse_kernels(),    string_conversion_kernels(),
           string_kernels(),  table_kernels(),     unicode_kernels(),   list_kernels(),
       }) {
    const auto kernel = std::ranges::find(family, name, &Kernel::name);
    if (kernel == family.end()) continue;
    HostKernel prepared = kernel->prepare(Settings(attributes));
    return {std::move(name), std::move(attributes), std::move(prepared), kernel->is_pure};
  }
  fail(ErrorKind::unsupported, "this Stoker has no host op {}", name);
}

Tensor attribute(int64_t value) { return make_integers(DType::int64, {}, {value}); }
Tensor attribute(double value) { return make_scalar(DType::float64, value); }
Tensor attribute(bool value) { return make_scalar(DType::boolean, value ? 1 : 0); }
Tensor attribute(const Extents& values) { return make_integers(DType::int64, {std::ssize(values)}, values); }
Tensor attribute(const std::string& value) { return attribute(std::vector{value}).reshaped({}); }

Tensor attribute(const std::vector<std::string>& values) {
  Tensor tensor(DType::string, {std::ssize(values)});
  std::ranges::copy(values, tensor.values<std::string>().begin());
  return tensor;
}

}  // namespace stoker::host
