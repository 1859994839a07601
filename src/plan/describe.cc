#include "plan/describe.h"

#include "base/convert.h"
#include "fuse/loop_builder.h"
#include "ir/axes.h"

namespace stoker {
namespace {

using Code = Instruction::Code;

// The distinct elements that an access touches, at most.
double elements_touched(const Shape& extents, const Shape& strides, const Bindings& sizes) {
  double count = 1;
  for (std::size_t axis = 0; axis < extents.size(); ++axis) {
    if (strides[axis] != 0) count *= static_cast<double>(extents[axis].evaluate(sizes));
  }
  return count;
}

double bytes_moved(const Kernel& kernel, const std::vector<Buffer>& buffers, const Bindings& sizes) {
  std::map<BufferId, double> elements;
  for (const View& view : operands_of(kernel.head))
    elements[view.buffer] += elements_touched(view.shape, view.place.strides, sizes);
  for (const Loop& loop : kernel.loops) {
    for (const Instruction& access : loop.code) {
      const Shape strides = access.shift == no_register ? access.place.strides : Shape(loop.rank(), 1);
      if (access.buffer >= 0) elements[access.buffer] += elements_touched(loop.extents, strides, sizes);
    }
  }
  double bytes = 0;
  for (const auto& [id, count] : elements) {
    bytes += std::min(count, static_cast<double>(buffers[id].size.evaluate(sizes))) *
             static_cast<double>(size_of(buffers[id].dtype));
  }
  return bytes;
}

// The multiply-adds behind each element of the head's result.
Dim depth_of(const Head& head) {
  if (const auto* product = std::get_if<Product>(&head)) return product->lhs.shape.back();
  if (const auto* convolution = std::get_if<Convolution>(&head)) return product(part(convolution->filter.shape, 0, -1));
  const auto* attention = std::get_if<FusedAttention>(&head);
  if (attention == nullptr) return 0;
  const Dim& width = attention->value.shape.back();
  return floor_div(product(part(attention->key.shape, -2)) + product(part(attention->value.shape, -2)), width);
}

std::string work_of(const Kernel& kernel, const Bindings& sizes) {
  const auto show = [&](const Shape& shape) { return join(evaluate(shape, sizes), "x"); };
  const std::vector<View> operands = operands_of(kernel.head);
  if (const auto* layer = std::get_if<Recurrent>(&kernel.head)) {
    return text("recurrence {} steps of {}", layer->steps.evaluate(sizes),
                join(kernel.loops, ", ", [&](const Loop& cell) { return show(cell.extents); }));
  }
  if (std::holds_alternative<Product>(kernel.head)) {
    return text("product {} by {}{}", show(operands[0].shape), show(part(operands[1].shape, -2)),
                std::get<Product>(kernel.head).prologue ? " with prologue" : "");
  }
  if (const auto* convolution = std::get_if<Convolution>(&kernel.head)) {
    return text("conv {} by {} /{}", show(operands[0].shape), show(operands[1].shape),
                join(convolution->window.strides, "x"));
  }
  if (std::holds_alternative<Pooling>(kernel.head)) return text("pool {}", show(operands[0].shape));
  if (!operands.empty())
    return text("attention {} over {}", show(operands[0].shape), show(part(operands[1].shape, -2)));
  const Loop& loop = kernel.loops[0];
  return text("loop {}{}{}", show({product(part(loop.extents, 0, loop.first_row_axis()))}),
              loop.row_rank > 0 ? text(" rows of {}", show(part(loop.extents, loop.first_row_axis()))) : "",
              kernel.loops.size() > 1 ? text(" and {} more", kernel.loops.size() - 1) : "");
}

}  // namespace

Step describe_step(const Kernel& kernel, const std::vector<Buffer>& buffers, const Bindings& sizes,
                   std::string method) {
  double multiply_adds = static_cast<double>(product(kernel.loops[0].extents).evaluate(sizes)) *
                         static_cast<double>(depth_of(kernel.head).evaluate(sizes));
  if (const auto* layer = std::get_if<Recurrent>(&kernel.head)) {
    for (const std::optional<Product>& x : layer->products) {
      if (x)
        multiply_adds += static_cast<double>((layer->steps * product(x->lhs.shape) * x->rhs.shape[1]).evaluate(sizes));
    }
  }
  return {work_of(kernel, sizes), std::move(method), kernel.source, 2 * multiply_adds,
          bytes_moved(kernel, buffers, sizes)};
}

bool is_idle(const Kernel& kernel, const Bindings& sizes) {
  const bool has_head = !std::holds_alternative<std::monostate>(kernel.head);
  return std::ranges::all_of(kernel.loops, [&](const Loop& loop) {
    const Shape& strides = loop.code.back().place.strides;
    const bool one_per_row = !has_head && part(strides, loop.first_row_axis()) == Shape(loop.row_rank, 0);
    return product(one_per_row ? part(loop.extents, 0, loop.first_row_axis()) : loop.extents).evaluate(sizes) == 0;
  });
}

std::optional<Kernel> without_empty_head(const Kernel& kernel, const Bindings& sizes) {
  const auto is_empty = [&](const View& view) { return product(view.shape).evaluate(sizes) == 0; };
  if (std::ranges::none_of(operands_of(kernel.head), is_empty)) return {};
  Loop loop = kernel.loops[0];
  *std::ranges::find(loop.code, Code::head, &Instruction::code) = {.code = Code::constant,
                                                                   .value = make_scalar(DType::float32, 0)};
  loop.row_rank = 0;
  return Kernel{{}, {tidy(std::move(loop))}, -1, kernel.source};
}

View with_sizes(const View& view, const Bindings& sizes) {
  return {view.buffer,
          to_shape(evaluate(view.shape, sizes)),
          {view.place.offset.evaluate(sizes), to_shape(evaluate(view.place.strides, sizes))}};
}

}  // namespace stoker
