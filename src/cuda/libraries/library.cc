#include "cuda/libraries/library.h"

#include <numeric>
#include "base/dtype.h"

namespace stoker::cuda {

Fusion fusion_of(const Kernel& kernel, const std::vector<Buffer>& buffers, FusionLimits limits) {
  const Shape shape = result_shape(kernel.head);
  const DType dtype = buffers[kernel.spill].dtype;
  const Chain chain = chain_of(kernel.loops[0], shape);
  Fusion fusion{.dtype = dtype, .tf32 = kernel.rounds_floats};
  std::size_t taken = 0;
  const auto next = [&] { return limits.any_links && taken < chain.links.size() ? &chain.links[taken] : nullptr; };
  if (const Link* link = next(); link != nullptr && limits.float8 && link->op == OpKind::mul && link->scalar) {
    fusion.scale = static_cast<float>(*link->scalar);
    ++taken;
  }
  if (const Link* link = next(); link != nullptr && is_bias(*link, buffers) &&
                                 buffers[link->array->buffer].dtype == dtype && link->array->place.offset == 0) {
    fusion.bias = link->array;
    ++taken;
  }
  if (const Link* link = next(); link != nullptr && link->op == OpKind::add && link->array && is_dense(*link->array) &&
                                 buffers[link->array->buffer].dtype == dtype) {
    fusion.residual = link->array;
    ++taken;
  }
  if (const Link* link = next()) {
    const bool is_gelu = link->op == OpKind::gelu_tanh || link->op == OpKind::gelu;
    if (link->op == OpKind::max && link->scalar == 0) fusion.activation = Fusion::Activation::relu;
    if (is_gelu && limits.gelu && is_short_float(dtype)) fusion.activation = Fusion::Activation::gelu_tanh;
    taken += std::size_t{fusion.activation != Fusion::Activation::none};
  }
  const std::optional<View>& target = chain.target;
  const bool rounds = limits.float8 && next() != nullptr && next()->op == OpKind::round_float8;
  if (taken + std::size_t{rounds} == chain.links.size() && target &&
      buffers[target->buffer].dtype == (rounds ? DType::float8 : dtype) &&
      (is_dense(*target) || (limits.strided_target && target->place.strides.back() == 1))) {
    fusion.target = *target;
  } else {
    fusion.target = {kernel.spill, shape, {0, dense_strides(shape)}};
    fusion.remainder = remainder_of(kernel, chain, taken);
  }
  return fusion;
}

int64_t LibraryRequest::byte_offset(const View& view) const {
  return view.place.offset.evaluate(sizes) * static_cast<int64_t>(size_of(dtype_of(view)));
}

int64_t LibraryRequest::alignment_of(const View& view) const { return std::gcd<int64_t>(byte_offset(view), 16); }

}  // namespace stoker::cuda
