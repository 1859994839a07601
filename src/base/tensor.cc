#include "stoker/tensor.h"

#include <array>
#include <utility>

#include "base/convert.h"
#include "base/fail.h"
#include "base/memory.h"
#include "base/strided.h"

namespace stoker {
namespace {

struct DTypeFacts {
  std::string_view name;
  std::size_t size;
};

constexpr auto dtype_facts = std::to_array<DTypeFacts>({{"bool", 1},
                                                        {"int8", 1},
                                                        {"int16", 2},
                                                        {"int32", 4},
                                                        {"int64", 8},
                                                        {"uint8", 1},
                                                        {"uint16", 2},
                                                        {"uint32", 4},
                                                        {"uint64", 8},
                                                        {"float8", 1},
                                                        {"float16", 2},
                                                        {"bfloat16", 2},
                                                        {"float32", 4},
                                                        {"float64", 8},
                                                        {"string", sizeof(std::string)},
                                                        {"complex64", 8},
                                                        {"complex128", 16}});

}  // namespace

std::string_view name_of(DType dtype) { return dtype_facts.at(static_cast<std::size_t>(dtype)).name; }

std::size_t size_of(DType dtype) { return dtype_facts.at(static_cast<std::size_t>(dtype)).size; }

Tensor::Tensor(DType dtype, Extents shape) : dtype_(dtype), shape_(std::move(shape)), size_(element_count(shape_)) {
  if (dtype == DType::string) {
    auto strings = std::make_shared<std::vector<std::string>>(size_);
    data_ = strings->data();
    owner_ = std::move(strings);
  } else {
    auto bytes = allocate(byte_size());
    data_ = bytes.get();
    owner_ = std::move(bytes);
  }
}

Tensor::Tensor(DType dtype, Extents shape, const void* data, std::shared_ptr<const void> owner)
    : dtype_(dtype),
      shape_(std::move(shape)),
      size_(element_count(shape_)),
      data_(const_cast<void*>(data)),
      owner_(std::move(owner)) {}

Tensor Tensor::on_gpu(DType dtype, Extents shape, const void* data, std::shared_ptr<const void> owner) {
  if (dtype == DType::string) fail(ErrorKind::usage, "strings cannot be on the GPU");
  Tensor tensor(dtype, std::move(shape), data, std::move(owner));
  tensor.on_gpu_ = true;
  return tensor;
}

Tensor Tensor::reshaped(Extents shape) const {
  Tensor result(dtype_, std::move(shape), data_, owner_);
  result.on_gpu_ = on_gpu_;
  if (result.size_ != size_) fail(ErrorKind::usage, "cannot reshape {} to {}", describe(*this), describe(result));
  return result;
}

Tensor Tensor::cast(DType dtype) const {
  if (dtype == dtype_) return *this;
  if (on_gpu_) fail(ErrorKind::input, "{} is on the GPU, where it cannot be converted to {}", describe(*this), dtype);
  Tensor result(dtype, shape_);
  convert(dtype_, data_, dtype, result.data(), size_);
  return result;
}

}  // namespace stoker
