#include "cpu/depthwise.h"

#include "base/rounding.h"
#include "cpu/depthwise_kernel.h"
#include "cpu/ending.h"
#include "cpu/loop_task.h"
#include "ir/axes.h"
#include "plan/arena.h"
#include "plan/describe.h"

namespace stoker::cpu {
namespace {

constexpr int64_t least_work_to_share = int64_t{128} * 1024;
// So many results are finished together, while they are in the first-level cache.
constexpr int64_t band_elements = 4096;

struct Axis {
  int64_t input = 1;
  int64_t output = 1;
  int64_t taps = 1;
  int64_t stride = 1;
  int64_t dilation = 1;
  int64_t padding = 0;
};

Axis axis_of(const Convolution& convolution, std::size_t index, const Bindings& sizes) {
  const auto& [input, filter, window, result] = convolution;
  return {input.shape[index + 1].evaluate(sizes),
          result[index + 1].evaluate(sizes),
          filter.shape[index].evaluate(sizes),
          window.strides[index],
          window.dilations[index],
          window.padding.low[index].evaluate(sizes)};
}

struct Work : Ending {
  Matrix image;
  Matrix filter;
  Axis down;
  Axis across;
  int64_t channels = 0;
  int64_t lines = 0;

  int64_t band_lines() const { return count_of(band_elements, across.output * channels); }
  int64_t sources_size() const { return aligned_size(down.taps * int64_t{sizeof(DepthwiseLine::Source)}); }
  int64_t scratch_size() const {
    return sources_size() + aligned_size(band_lines() * across.output * channels * int64_t{sizeof(float)});
  }

  void run_line(std::byte* const* buffers, int64_t index, DepthwiseLine::Source* sources, float* sums) const {
    std::size_t count = 0;
    const int64_t first_line = index / down.output * down.input;
    for (int64_t tap = 0, y = index % down.output * down.stride - down.padding; tap < down.taps;
         ++tap, y += down.dilation) {
      if (y < 0 || y >= down.input) continue;
      sources[count++] = {image.at(buffers, 0, (first_line + y) * across.input * channels),
                          filter.at(buffers, 0, tap * across.taps * channels)};
    }
    convolve_line({{sources, count},
                   sums,
                   addend.at(buffers, index * across.output, 0),
                   addend.row_stride / addend.element_size,
                   bias_at(0),
                   channels,
                   across.input,
                   across.output,
                   across.taps,
                   across.stride,
                   across.dilation,
                   across.padding,
                   clamps,
                   lowest,
                   highest});
  }

  void run(const Frame& frame, int64_t first, int64_t end, std::byte* scratch) const {
    for (const int64_t band = band_lines(); first < end; first += band) {
      const int64_t count = std::min(band, end - first);
      float* sums = is_in_place() && result_stride() == channels
                        ? result.at(frame.buffers.data(), first * across.output, 0)
                        : reinterpret_cast<float*>(scratch + sources_size());
      for (int64_t i = 0; i < count; ++i)
        run_line(frame.buffers.data(), first + i, reinterpret_cast<DepthwiseLine::Source*>(scratch),
                 sums + i * across.output * channels);
      finish(frame, {sums, channels, first * across.output, 0, count * across.output, channels});
    }
  }
};

}  // namespace

bool is_depthwise(const Kernel& kernel) {
  const auto* convolution = std::get_if<Convolution>(&kernel.head);
  if (convolution == nullptr || convolution->window.strides.size() > 2) return false;
  const Dim& channels = convolution->input.shape.back();
  return channels.is_static() && channels != 1 && part(convolution->filter.shape, -2) == Shape{1, channels};
}

std::vector<Task> depthwise_tasks(const Kernel& kernel, const std::vector<Buffer>& buffers, const Bindings& sizes,
                                  ThreadPool& pool) {
  const auto& convolution = std::get<Convolution>(kernel.head);
  const std::size_t rank = convolution.window.strides.size();
  const auto work = std::make_shared<Work>();
  work->image = matrix_of(convolution.input, buffers, sizes);
  work->filter = matrix_of(convolution.filter, buffers, sizes);
  if (rank == 2) work->down = axis_of(convolution, 0, sizes);
  work->across = axis_of(convolution, rank - 1, sizes);
  // An image that is one pixel wide is a line.
  if (work->across.input * work->across.output * work->across.taps == 1 && work->across.padding == 0)
    std::swap(work->down, work->across);
  work->channels = convolution.result.back().value();
  work->lines = convolution.result[0].evaluate(sizes) * work->down.output;
  const std::optional<Kernel> rest = work->take_epilogue(kernel, buffers, sizes);
  const int64_t products = work->lines * work->across.output * work->channels * work->down.taps * work->across.taps;
  const int64_t shares = std::min({work->lines, products / least_work_to_share + 1, int64_t{4} * pool.size()});
  const auto bind = [work, shares, &pool](Frame& frame) {
    return [work, shares, &pool, &frame] {
      pool.run(static_cast<int>(shares), [&](int index, int thread) {
        work->run(frame, work->lines * index / shares, work->lines * (index + 1) / shares,
                  frame.workspace + thread * work->scratch_size());
      });
    };
  };
  std::vector<Task> tasks{{describe_step(kernel, buffers, sizes, "lines"),
                           static_cast<std::size_t>(work->scratch_size() * pool.size()), bind}};
  if (rest) return {tasks[0], loop_task(*rest, buffers, sizes, pool)};
  tasks[0].rows = {.count = work->lines,
                   .output = work->filled_buffer(work->channels),
                   .width = work->across.output * work->channels,
                   .inputs = streamed_inputs(kernel),
                   .needs = needs_of(convolution, sizes, work->across.output),
                   .run = [work](Frame& frame, Interval part,
                                 std::byte* scratch) { work->run(frame, part.first, part.end, scratch); },
                   .scratch_size = static_cast<std::size_t>(work->scratch_size())};
  return tasks;
}

}  // namespace stoker::cpu
