#include <algorithm>
#include <array>
#include <bit>
#include <cstring>

#include "base/convert.h"
#include "base/strided.h"
#include "host/kernels.h"

namespace stoker::host {
namespace {

void require_alike(const Tensor& a, const Tensor& b) {
  if (a.dtype() != b.dtype() || a.shape() != b.shape() || a.dtype() == DType::string)
    fail(ErrorKind::input, "{} and {} are not numbers of one type", describe(a), describe(b));
}

template <int64_t (*combine)(int64_t, int64_t, DType)>
HostKernel bitwise(const Settings& /*settings*/) {
  return [](Inputs inputs) {
    require_alike(inputs[0], inputs[1]);
    const DType dtype = inputs[0].dtype();
    Extents values = to_integers(inputs[0]);
    std::ranges::transform(values, to_integers(inputs[1]), values.begin(),
                           [&](int64_t a, int64_t b) { return combine(a, b, dtype); });
    return Tensors{make_integers(dtype, inputs[0].shape(), values)};
  };
}

int64_t both(int64_t a, int64_t b, DType /*dtype*/) { return a & b; }
int64_t either(int64_t a, int64_t b, DType /*dtype*/) { return a | b; }
int64_t differing(int64_t a, int64_t b, DType /*dtype*/) { return a ^ b; }

// A shift is clamped to the width, as TensorFlow does.
int64_t shift_for(int64_t count, DType dtype) {
  const auto most = static_cast<int64_t>(8 * size_of(dtype) - 1);
  return count < 0 && is_unsigned(dtype) ? most : std::clamp<int64_t>(count, 0, most);
}

int64_t shifted_left(int64_t a, int64_t count, DType dtype) { return a << shift_for(count, dtype); }

int64_t shifted_right(int64_t a, int64_t count, DType dtype) {
  const int64_t shift = shift_for(count, dtype);
  return is_unsigned(dtype) ? static_cast<int64_t>(static_cast<std::uint64_t>(a) >> shift) : a >> shift;
}

HostKernel count_bits(const Settings& /*settings*/) {
  return [](Inputs inputs) {
    const std::size_t spare = 64 - 8 * size_of(inputs[0].dtype());
    Extents values = to_integers(inputs[0]);
    for (int64_t& value : values) value = std::popcount(static_cast<std::uint64_t>(value) << spare);
    return Tensors{make_integers(DType::uint8, inputs[0].shape(), values)};
  };
}

// The same bytes as another dtype. A narrower one adds a last axis, and a wider one takes it away.
HostKernel bitcast(const Settings& settings) {
  return [dtype = settings.tensor("example").dtype()](Inputs inputs) {
    const Tensor& x = inputs[0];
    Extents shape = x.shape();
    if (size_of(dtype) < size_of(x.dtype())) shape.push_back(static_cast<int64_t>(size_of(x.dtype()) / size_of(dtype)));
    if (size_of(dtype) > size_of(x.dtype()) && !shape.empty()) shape.pop_back();
    Tensor result(dtype, shape);
    if (result.byte_size() != x.byte_size() || x.dtype() == DType::string || dtype == DType::string)
      fail(ErrorKind::input, "{} cannot be read as {}", describe(x), dtype);
    if (x.size() > 0) std::memcpy(result.data(), x.data(), x.byte_size());
    return Tensors{well_formed(result)};
  };
}

// A complex tensor as the real one that it is in memory.
Tensor interleaved(const Tensor& x) {
  if (!is_complex(x.dtype())) fail(ErrorKind::input, "{} is not complex", describe(x));
  return {x.dtype() == DType::complex64 ? DType::float32 : DType::float64, {x.size(), 2}, x.data()};
}

// (real, imaginary)
HostKernel complex(const Settings& /*settings*/) {
  return [](Inputs inputs) {
    require_alike(inputs[0], inputs[1]);
    const Tensor result(inputs[0].dtype() == DType::float64 ? DType::complex128 : DType::complex64, inputs[0].shape());
    Tensor pairs = interleaved(result);
    for (const int part : {0, 1})
      copy_strided({result.size()}, inputs[part].cast(pairs.dtype()), {0, {1}}, pairs, {part, {2}});
    return Tensors{result};
  };
}

HostKernel complex_parts(const Settings& /*settings*/) {
  return [](Inputs inputs) {
    const Tensor& x = inputs[0];
    const auto part = [&](int index) {
      return gather_strided({x.size()}, interleaved(x), {index, {2}}).reshaped(x.shape());
    };
    return Tensors{part(0), part(1)};
  };
}

constexpr auto kernels = std::to_array<Kernel>({
    {"bitcast", bitcast},
    {"bitwise_and", bitwise<both>},
    {"bitwise_or", bitwise<either>},
    {"bitwise_xor", bitwise<differing>},
    {"complex", complex},
    {"complex_parts", complex_parts},
    {"count_bits", count_bits},
    {"shift_left", bitwise<shifted_left>},
    {"shift_right", bitwise<shifted_right>},
});

}  // namespace

std::span<const Kernel> bits_kernels() { return kernels; }

}  // namespace stoker::host
