#include "base/strided.h"

#include <algorithm>
#include <array>
#include <string>
#include "base/limits.h"

namespace stoker {
namespace {

struct Axis {
  int64_t extent;
  int64_t from;
  int64_t to;
};

// Innermost first, with neighbours that are contiguous on both sides merged, and never fewer than two.
std::vector<Axis> merged_axes(const Extents& shape, const Extents& from, const Extents& to) {
  std::vector<Axis> axes;
  for (std::size_t i = shape.size(); i-- > 0;) {
    if (shape[i] == 1) continue;
    Axis* inner = axes.empty() ? nullptr : &axes.back();
    if (inner != nullptr && from[i] == inner->from * inner->extent && to[i] == inner->to * inner->extent) {
      inner->extent *= shape[i];
    } else {
      axes.push_back({shape[i], from[i], to[i]});
    }
  }
  axes.resize(std::max<std::size_t>(axes.size(), 2), {1, 0, 0});
  return axes;
}

template <class T>
void copy_plane(const Axis& rows, const Axis& columns, const T* source, T* target) {
  // A transposing copy goes in bands, so that the cache lines of one row serve the next.
  const bool transposing = std::abs(columns.from) > 1;
  const int64_t band = transposing ? 16 : columns.extent;
  for (int64_t first = 0; first < columns.extent; first += band) {
    const int64_t count = std::min(band, columns.extent - first);
    for (int64_t row = 0; row < rows.extent; ++row) {
      const T* from = source + row * rows.from + first * columns.from;
      T* to = target + row * rows.to + first * columns.to;
      if (columns.from == 1 && columns.to == 1) {
        std::copy_n(from, count, to);
      } else {
        for (int64_t i = 0; i < count; ++i) to[i * columns.to] = from[i * columns.from];
      }
    }
  }
}

template <class T>
void copy_axes(std::span<const Axis> axes, const T* source, T* target) {
  if (axes.size() == 2) return copy_plane(axes[1], axes[0], source, target);
  const Axis& outer = axes.back();
  for (int64_t i = 0; i < outer.extent; ++i) {
    copy_axes(axes.first(axes.size() - 1), source + i * outer.from, target + i * outer.to);
  }
}

}  // namespace

int64_t element_count(const Extents& shape) {
  if (shape.size() > limits::highest_rank)
    fail(ErrorKind::model, "a tensor of rank {} is past the limit of {}", shape.size(), limits::highest_rank);
  int64_t count = 1;
  for (const int64_t extent : shape) {
    // An empty tensor has strides too, which must not overflow.
    if (extent < 0 || __builtin_mul_overflow(count, std::max<int64_t>(extent, 1), &count) ||
        count > limits::most_elements) {
      fail(ErrorKind::model, "no tensor can have the shape [{}]", join(shape, ","));
    }
  }
  return std::ranges::count(shape, 0) > 0 ? 0 : count;
}

Extents dense_strides(const Extents& shape) {
  Extents strides(shape.size(), 1);
  for (std::size_t i = shape.size(); i-- > 1;) strides[i - 1] = strides[i] * shape[i];
  return strides;
}

bool advance(Extents& index, const Extents& shape) {
  for (std::size_t i = shape.size(); i-- > 0;) {
    if (++index[i] < shape[i]) return true;
    index[i] = 0;
  }
  return false;
}

void copy_strided(const Extents& shape, const Tensor& source, const Placement& from, Tensor& target,
                  const Placement& to) {
  if (element_count(shape) == 0) return;
  const std::vector<Axis> axes = merged_axes(shape, from.strides, to.strides);
  const auto copy = [&]<class T>(std::type_identity<T>) {
    copy_axes<T>(axes, source.values<T>().data() + from.offset, target.values<T>().data() + to.offset);
  };
  if (source.dtype() == DType::string) return copy(std::type_identity<std::string>{});
  if (source.dtype() == DType::complex128) return copy(std::type_identity<std::array<double, 2>>{});
  visit_dtype(source.dtype() == DType::complex64 ? DType::uint64 : source.dtype(), copy);
}

void copy_elements(const Tensor& source, Tensor& target) {
  copy_strided({source.size()}, source, {0, {1}}, target, {0, {1}});
}

Tensor gather_strided(const Extents& shape, const Tensor& source, const Placement& from) {
  Tensor result(source.dtype(), shape);
  copy_strided(shape, source, from, result, {0, dense_strides(shape)});
  return result;
}

}  // namespace stoker
