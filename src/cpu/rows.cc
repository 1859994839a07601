#include "cpu/rows.h"

#include <algorithm>

#include "cpu/ending_kernel.h"
#include "ir/axes.h"

namespace stoker::cpu {

std::vector<BufferId> streamed_inputs(const Kernel& kernel) {
  const std::vector<View> operands = operands_of(kernel.head);
  const BufferId input = operands[0].buffer;
  const bool is_read_again =
      operands[1].buffer == input || std::ranges::count(kernel.loops[0].code, input, &Instruction::buffer) > 0;
  return is_read_again ? std::vector<BufferId>() : std::vector{input};
}

// A line is all that has one position along the first spatial axis.
std::function<Interval(Interval)> needs_of(const Convolution& convolution, const Bindings& sizes,
                                           int64_t pixels_per_row) {
  const auto& [input, filter, window, result] = convolution;
  const int64_t offset = input.place.offset.evaluate(sizes);
  const int64_t input_lines = input.shape[1].evaluate(sizes);
  const int64_t line_elements = product(part(input.shape, 2)).evaluate(sizes);
  const int64_t output_lines = result[1].evaluate(sizes);
  const int64_t line_pixels = product(part(result, 2, -1)).evaluate(sizes);
  const int64_t stride = window.strides[0];
  const int64_t padding = window.padding.low[0].evaluate(sizes);
  const int64_t reach = (filter.shape[0].evaluate(sizes) - 1) * window.dilations[0] + 1;
  // Where the line starts that is `down` from the top of a pixel's window.
  const auto start_of = [=](int64_t pixel, int64_t down) {
    const int64_t line = pixel / line_pixels;
    const int64_t within = std::clamp<int64_t>(line % output_lines * stride - padding + down, 0, input_lines);
    return offset + (line / output_lines * input_lines + within) * line_elements;
  };
  return [=](Interval rows) {
    return Interval{start_of(rows.first * pixels_per_row, 0), start_of(rows.end * pixels_per_row - 1, reach)};
  };
}

std::function<Interval(Interval)> needs_of(const Matrix& matrix, int64_t columns) {
  return [start = matrix.offset / matrix.element_size, stride = matrix.row_stride / matrix.element_size,
          columns](Interval part) {
    return Interval{start + part.first * stride, start + (part.end - 1) * stride + columns};
  };
}

}  // namespace stoker::cpu
