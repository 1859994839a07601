#include <algorithm>
#include <array>

#include "cuda/codegen/generators.h"
#include "cuda/codegen/statements.h"

namespace stoker::cuda {
namespace {

constexpr int threads = 128;

struct Patch {
  int64_t rows;
  int64_t columns;
  int lanes;
};

// From the patches that reuse most to those that make most threads.
constexpr auto patches =
    std::to_array<Patch>({{2, 14, 2}, {7, 2, 4}, {2, 7, 2}, {2, 4, 4}, {1, 4, 4}, {1, 2, 4}, {1, 1, 4}, {1, 1, 2}});

// Images mostly have sides that 7 or 8 divides.
int64_t fitted(int64_t side, int64_t extent) {
  const int64_t longer = side + side / 7;
  return std::min(round_up(extent, longer) < round_up(extent, side) ? longer : side, extent);
}

Dim threads_for(const Patch& patch, const Shape& result) {
  return result[0] * ceil_div(result[1], patch.rows) * ceil_div(result[2], patch.columns) *
         floor_div(result[3], patch.lanes);
}

Generated write(const Kernel& kernel, const Patch& patch, const Request& request) {
  const auto& [input, filter, window, result] = std::get<Convolution>(kernel.head);
  Source source(request);
  source.line("using Element = {};", source.dtype_of(input.buffer));
  source.constants({{"threads", threads},
                    {"channels", result[3].value()},
                    {"patch_rows", patch.rows},
                    {"patch_columns", patch.columns}});
  source.operand("input", input);
  source.operand("filter", filter);
  write_image(source, std::get<Convolution>(kernel.head));
  write_epilogue(source, kernel.loops[0], patch.lanes);
  return std::move(source).finish("depthwise.cuh", "depthwise(problem)",
                                  {text("patches {}x{}x{}", patch.rows, patch.columns, patch.lanes),
                                   ceil_div(threads_for(patch, result), threads), threads});
}

}  // namespace

std::vector<Generated> generate_depthwise(const Kernel& kernel, const Request& request) {
  constexpr std::size_t fewest_options = 3;
  constexpr std::size_t most_options = 4;
  const Source source(request);
  const auto& [input, filter, window, result] = std::get<Convolution>(kernel.head);
  std::vector<Generated> options;
  for (std::size_t i = 0; i < patches.size() && options.size() < most_options; ++i) {
    Patch patch = patches[i];
    patch.rows = fitted(patch.rows, source.expected(result[1]));
    patch.columns = fitted(patch.columns, source.expected(result[2]));
    patch.lanes = epilogue_lanes(kernel.loops[0], patch.lanes);
    while (!input.place.offset.is_known_multiple_of(patch.lanes) ||
           !filter.place.offset.is_known_multiple_of(patch.lanes))
      patch.lanes /= 2;
    const bool fills =
        threads_for(patch, result).evaluate(request.sizes) >= int64_t{threads} * request.target.multiprocessors;
    if (!fills && i + fewest_options < patches.size()) continue;
    Generated option = write(kernel, patch, request);
    if (std::ranges::count(options, option.method, &Generated::method) == 0) options.push_back(std::move(option));
  }
  return options;
}

}  // namespace stoker::cuda
