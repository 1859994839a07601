#include "cpu/channel_scaling.h"

#include "base/rounding.h"
#include "cpu/ending.h"
#include "fuse/epilogue.h"
#include "ir/axes.h"
#include "plan/describe.h"

namespace stoker::cpu {
namespace {

using Code = Instruction::Code;

constexpr int64_t fewest_channels = 16;
constexpr int64_t least_elements_of_a_share = 16384;

// An Ending would also merge other arithmetic, which only the noise of a product's sums excuses.
bool scales_shifts_and_clamps(const Loop& loop) {
  std::vector<OpKind> ops;
  for (const Instruction& x : loop.code) {
    if (x.code == Code::apply && x.op != OpKind::max && x.op != OpKind::min) ops.push_back(x.op);
  }
  const auto count = [&](Code code) { return std::ranges::count(loop.code, code, &Instruction::code); };
  return ops == std::vector{OpKind::mul, OpKind::add} && count(Code::store) == 1 && count(Code::check) == 0;
}

struct Work : Ending {
  Matrix source;
  int64_t columns = 0;

  int64_t source_stride() const { return source.row_stride / source.element_size; }
  void run(const Frame& frame, Interval rows) const {
    finish(frame,
           {source.at(frame.buffers.data(), rows.first, 0), source_stride(), rows.first, 0, rows.size(), columns});
  }
};

std::shared_ptr<const Work> work_for(const Loop& loop, const std::vector<Buffer>& buffers, const Bindings& sizes) {
  const auto is_input = [&](const Instruction& x) {
    return x.code == Code::load && buffers[x.buffer].role != Buffer::Role::constant;
  };
  if (!scales_shifts_and_clamps(loop) || std::ranges::count_if(loop.code, is_input) != 1 || loop.rank() == 0) return {};
  const Shape shape{product(part(loop.extents, 0, -1)), loop.extents.back()};
  const auto load = std::ranges::find_if(loop.code, is_input);
  const std::optional<View> source = view_of(loop, *load, shape);
  if (!shape[1].is_static() || shape[1].value() < fewest_channels || !source || source->place.strides[1] != 1 ||
      buffers[source->buffer].dtype != DType::float32)
    return {};
  const auto work = std::make_shared<Work>();
  work->take_steps(loop, static_cast<Register>(load - loop.code.begin()), shape, buffers, sizes);
  work->source = matrix_of(*source, buffers, sizes);
  work->columns = shape[1].value();
  return work->result.buffer >= 0 && work->result.buffer != source->buffer ? work : nullptr;
}

Rows rows_of(const std::shared_ptr<const Work>& work, int64_t count) {
  Rows rows{.count = count, .output = work->filled_buffer(work->columns), .width = work->columns};
  if (work->source_stride() > 0) rows.inputs = {work->source.buffer};
  rows.needs = needs_of(work->source, work->columns);
  rows.run = [work](Frame& frame, Interval part, std::byte* /*scratch*/) { work->run(frame, part); };
  return rows;
}

}  // namespace

std::optional<Task> channel_scaling_task(const Kernel& kernel, const std::vector<Buffer>& buffers,
                                         const Bindings& sizes, ThreadPool& pool) {
  const std::shared_ptr<const Work> work =
      kernel.loops.size() == 1 ? work_for(kernel.loops[0], buffers, sizes) : nullptr;
  if (!work) return {};
  const int64_t rows = product(part(kernel.loops[0].extents, 0, -1)).evaluate(sizes);
  const int64_t shares = std::min<int64_t>(count_of(rows * work->columns, least_elements_of_a_share), pool.size());
  const auto bind = [=, &pool](Frame& frame) {
    return [=, &pool, &frame] {
      pool.run(static_cast<int>(shares), [&](int share, int /*thread*/) {
        work->run(frame, {rows * share / shares, rows * (share + 1) / shares});
      });
    };
  };
  return Task{describe_step(kernel, buffers, sizes, "one pass"), 0, bind, rows_of(work, rows)};
}

}  // namespace stoker::cpu
