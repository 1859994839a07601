#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>
#include <string>
#include <string_view>
#include <vector>

namespace stoker {

enum class DType : std::uint8_t {
  boolean,
  int8,
  int16,
  int32,
  int64,
  uint8,
  uint16,
  uint32,
  uint64,
  float8,  ///< E4M3. Engines store values so, and no model has it.
  float16,
  bfloat16,
  float32,
  float64,
  string,
  complex64,
  complex128,
};

/// NumPy's spelling: "float32", "bool".
std::string_view name_of(DType dtype);
/// Bytes per element. An element of `DType::string` is a `std::string`.
std::size_t size_of(DType dtype);

using Extents = std::vector<std::int64_t>;

/// A dense, row-major array, in host memory unless it comes from `on_gpu`. Copies share their elements.
class Tensor {
 public:
  Tensor() = default;
  /// Allocates. Numbers start undefined, strings empty.
  Tensor(DType dtype, Extents shape);
  /// Refers to memory that the caller, or `owner`, keeps alive. It must be aligned for `dtype`.
  Tensor(DType dtype, Extents shape, const void* data, std::shared_ptr<const void> owner = {});

  /// Refers to CUDA device memory, on the GPU of the session that it is given to.
  static Tensor on_gpu(DType dtype, Extents shape, const void* data, std::shared_ptr<const void> owner = {});

  bool is_on_gpu() const { return on_gpu_; }
  DType dtype() const { return dtype_; }
  const Extents& shape() const { return shape_; }
  int rank() const { return static_cast<int>(shape_.size()); }
  /// The number of elements.
  std::int64_t size() const { return size_; }
  std::size_t byte_size() const { return static_cast<std::size_t>(size_) * size_of(dtype_); }

  const void* data() const { return data_; }
  void* data() { return data_; }

  /// The elements, in host memory. `T` must be the C++ type of `dtype()`.
  template <class T>
  std::span<const T> values() const {
    return {static_cast<const T*>(data_), static_cast<std::size_t>(size_)};
  }
  template <class T>
  std::span<T> values() {
    return {static_cast<T*>(data_), static_cast<std::size_t>(size_)};
  }

  /// The same elements in another shape.
  Tensor reshaped(Extents shape) const;
  /// The elements converted as TensorFlow's `Cast` does; shared with this tensor when `dtype` is its own.
  Tensor cast(DType dtype) const;

 private:
  DType dtype_ = DType::float32;
  Extents shape_{0};
  std::int64_t size_ = 0;
  void* data_ = nullptr;
  bool on_gpu_ = false;
  std::shared_ptr<const void> owner_;
};

}  // namespace stoker
