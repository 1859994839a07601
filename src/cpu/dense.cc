#include "cpu/dense.h"

#include <limits>

#include "base/mapped_file.h"
#include "base/memory.h"
#include "base/rounding.h"
#include "base/text.h"
#include "cpu/dense_kernel.h"
#include "cpu/ending.h"
#include "cpu/loop_task.h"
#include "cpu/patches.h"
#include "ir/axes.h"
#include "plan/arena.h"
#include "plan/describe.h"

namespace stoker::cpu {
namespace {

constexpr int64_t most_columns = 384;
// What a single row takes at a time. Several such blocks of weights fit in the second-level cache.
constexpr int64_t most_columns_of_few_rows = 256;
// Less than this is not worth moving the operands to another core. Reading the weights costs as much as a few rows.
constexpr int64_t least_work_of_a_thread = int64_t{128} * 1024;

// The size of `parts` nearly equal parts, in multiples of `unit`.
int64_t part_size(int64_t total, int64_t parts, int64_t unit) { return round_up(count_of(total, parts), unit); }

struct Work : Ending {
  DenseKernel kernel{};
  const float* panels = nullptr;
  int64_t rows = 0;
  int64_t columns = 0;
  int64_t depth = 0;  // in words
  int64_t block_rows = 0;
  int64_t block_columns = 0;
  int64_t runs = 1;
  int64_t block_runs = 1;
  int64_t block_depth = 0;  // of one run
  Matrix left;
  std::optional<Patches> patches;

  int64_t blocks_across() const { return count_of(columns, block_columns); }

  // A table of pointers to the left operand, what they may point to, the kernel's copy of that, and sums that have no
  // place in the result.
  int64_t table_size() const { return aligned_size(runs * block_rows * int64_t{sizeof(float*)}); }
  int64_t copies_size() const { return aligned_size(patches ? patches->scratch_size(block_rows) : 0); }
  int64_t gathered_size() const {
    return aligned_size(kernel.gathers ? (block_rows + 1) * gathered_pitch(kernel.spread * block_runs * block_depth) *
                                             int64_t{sizeof(float)}
                                       : 0);
  }
  int64_t scratch_size() const {
    return table_size() + copies_size() + gathered_size() +
           aligned_size(is_in_place() ? 0 : block_rows * block_columns * int64_t{sizeof(float)});
  }

  // Every block of rows reads all its weights, which is cheap only while they are few.
  bool has_few_weights() const { return columns * depth * kernel.spread <= 4 * cached_panel_floats; }

  // Rows are split first, since a thread that has whole rows writes cache lines of its own.
  void choose_blocks(int threads) {
    const int64_t wanted =
        std::clamp<int64_t>((rows + 4) * columns * depth * kernel.spread / least_work_of_a_thread, 1, threads);
    int64_t down = count_of(rows, most_block_rows / kernel.tile_rows * kernel.tile_rows);
    const int64_t widest_share = std::min(part_size(columns, wanted, kernel.panel_width), columns);
    const bool is_uneven = 8 * widest_share * wanted > 9 * columns && rows >= 2 * wanted * kernel.tile_rows;
    if (rows >= wanted * kernel.tile_rows && (has_few_weights() || down > wanted || is_uneven))
      down = round_up(down, wanted);
    int64_t across = count_of(columns, rows <= int64_t{2} * kernel.tile_rows ? most_columns_of_few_rows : most_columns);
    while (down * across < 4 * wanted && down * across % wanted != 0 && across * kernel.panel_width < columns) ++across;
    block_rows = part_size(rows, down, kernel.tile_rows);
    block_columns = part_size(columns, across, kernel.panel_width);
    const int64_t deepest = kernel.spread > 1 ? 144 : std::max<int64_t>(cached_panel_floats / kernel.panel_width, 128);
    const int64_t length = depth / runs;
    block_depth =
        rows <= kernel.tile_rows ? length : std::min(part_size(length, count_of(length, deepest), 16), length);
    block_runs = part_size(runs, count_of(runs, std::max<int64_t>(deepest / length, 1)), 1);
  }

  const float* weights_at(int64_t column, int64_t word) const {
    return panels + (column * depth + word * kernel.panel_width) * kernel.spread;
  }

  void run_rows(const Frame& frame, Interval part, std::byte* scratch) const {
    const int64_t height = part_size(part.size(), count_of(part.size(), block_rows), kernel.tile_rows);
    for (int64_t row = part.first; row < part.end; row += height) {
      for (int64_t column = 0; column < columns; column += block_columns)
        run_block(frame, row, std::min(height, part.end - row), column, scratch);
    }
  }

  void run_block(const Frame& frame, int64_t row, int64_t height, int64_t column, std::byte* scratch) const {
    const int64_t width = std::min(block_columns, columns - column);
    auto* table = reinterpret_cast<const void**>(scratch);
    std::byte* const* buffers = frame.buffers.data();
    std::byte* gathered = scratch + table_size() + copies_size();
    float* sums =
        is_in_place() ? result.at(buffers, row, column) : reinterpret_cast<float*>(gathered + gathered_size());
    const int64_t stride = is_in_place() ? result_stride() : width;
    if (patches) patches->locate(left.at<std::byte>(buffers, 0, 0), row, height, table, scratch + table_size());
    for (int64_t i = 0; !patches && i < height; ++i) table[i] = left.at(buffers, row + i, 0);
    const int64_t length = depth / runs;
    for (int64_t run = 0; run < runs; run += block_runs) {
      for (int64_t k = 0; k < length; k += block_depth) {
        const bool last = run + block_runs >= runs && k + block_depth >= length;
        const int64_t done = run * length + k;
        const int64_t run_count = std::min(block_runs, runs - run);
        const int64_t run_length = std::min(block_depth, length - k);
        kernel.multiply({table + run * height, k, weights_at(column, done), depth * kernel.panel_width * kernel.spread,
                         sums, stride, height, width, run_count, run_length, run + k > 0, bias_at(column),
                         last ? addend.at(buffers, row, column) : nullptr, addend.row_stride / addend.element_size,
                         last && clamps, lowest, highest, reinterpret_cast<float*>(gathered),
                         last ? weights_at(column + block_columns < columns ? column + block_columns : 0, 0)
                              : weights_at(column, done + run_count * run_length)});
      }
    }
    finish(frame, {sums, stride, row, column, height, width});
  }
};

Rows rows_of(const Work& shared, const Kernel& kernel, const Bindings& sizes) {
  const auto work = std::make_shared<Work>(shared);
  work->choose_blocks(1);
  const int64_t tile = work->kernel.tile_rows;
  Rows rows{work->rows,
            tile,
            work->has_few_weights() ? 3 * tile : most_block_rows / 3,
            work->filled_buffer(work->columns),
            work->columns,
            streamed_inputs(kernel)};
  if (const auto* convolution = std::get_if<Convolution>(&kernel.head)) {
    rows.needs = needs_of(*convolution, sizes, 1);
  } else {
    rows.needs = needs_of(work->left, work->depth * int64_t{sizeof(float)} / work->left.element_size);
  }
  rows.run = [work](Frame& frame, Interval part, std::byte* scratch) { work->run_rows(frame, part, scratch); };
  rows.scratch_size = work->scratch_size();
  return rows;
}

// [depth, columns]
View weights_of(const Head& head) {
  if (const auto* product = std::get_if<Product>(&head)) return product->rhs;
  const View& filter = std::get<Convolution>(head).filter;
  return {filter.buffer,
          {product(part(filter.shape, 0, -1)), filter.shape.back()},
          {filter.place.offset, {filter.shape.back(), 1}}};
}

Factors factors_of(DType dtype) {
  if (size_of(dtype) == 1) return dtype == DType::int8 ? Factors::int8 : Factors::uint8;
  return dtype == DType::bfloat16 ? Factors::bfloat16 : Factors::float32;
}

// The depth in runs of `length` elements, each of which is filled up to whole words.
struct Depth {
  Depth(const Head& head, DType dtype) : length(weights_of(head).shape[0].value()) {
    const auto size = static_cast<int64_t>(size_of(dtype));
    if (const auto* convolution = std::get_if<Convolution>(&head); convolution != nullptr && length > 0)
      length = Patches::run_bytes(*convolution, size) / size;
    runs = length > 0 ? weights_of(head).shape[0].value() / length : 1;
    padded = round_up(length, int64_t{sizeof(float)} / size);
  }

  int64_t total() const { return runs * padded; }

  int64_t runs = 1;
  int64_t length;
  int64_t padded;
};

// A panel has a word for each of its columns, for one word of the depth after the other.
template <class T, class Given = T>
void pack_panels(const Tensor& contents, const View& weights, const Depth& depth, int64_t width, std::byte* panels,
                 ThreadPool& pool) {
  constexpr int64_t per_word = 4 / sizeof(T);
  const Extents shape = evaluate(weights.shape);
  const Extents strides = evaluate(weights.place.strides);
  const Given* source = static_cast<const Given*>(contents.data()) + weights.place.offset.value();
  // A few rows at a time, so that reads and writes both stay within a few pages.
  constexpr int64_t band = 32;
  pool.run(static_cast<int>(count_of(depth.total(), band)), [&](int index, int /*thread*/) {
    for (int64_t column = 0; column < shape[1]; column += width) {
      for (int64_t k = index * band; k < std::min(depth.total(), (index + 1) * band); ++k) {
        const int64_t count = k % depth.padded < depth.length ? std::min(width, shape[1] - column) : 0;
        const int64_t row = k / depth.padded * depth.length + k % depth.padded;
        T* to = reinterpret_cast<T*>(panels) + column * depth.total() + k / per_word * per_word * width + k % per_word;
        for (int64_t i = 0; i < count; ++i) to[i * per_word] = +source[row * strides[0] + (column + i) * strides[1]];
        for (int64_t i = count; i < width; ++i) to[i * per_word] = 0;
      }
    }
  });
}

std::vector<float> corrections_for(const Tensor& contents, const View& weights) {
  const Extents shape = evaluate(weights.shape);
  const Extents strides = evaluate(weights.place.strides);
  const std::int8_t* source = contents.values<std::int8_t>().data() + weights.place.offset.value();
  std::vector<float> sums(shape[1]);
  for (int64_t k = 0; k < shape[0]; ++k) {
    for (int64_t i = 0; i < shape[1]; ++i) sums[i] -= 128 * static_cast<float>(source[k * strides[0] + i * strides[1]]);
  }
  return sums;
}

}  // namespace

int Dense::gain(DType dtype, const Dim& channels, bool has_window) {
  if (dtype == DType::float8 || dtype == DType::float16) return 0;
  const DenseKernel kernel = dense_kernel(factors_of(dtype));
  // Floats beyond a block's depth might be infinite, and would then not vanish against zeros.
  const int64_t words = dtype == DType::bfloat16 && kernel.gathers ? 16 : 1;
  const bool fits = (has_window && size_of(dtype) == 1) ||
                    channels.is_known_multiple_of(words * static_cast<int64_t>(sizeof(float) / size_of(dtype)));
  return kernel.multiply != nullptr && fits ? kernel.gain : 0;
}

bool Dense::takes(const Kernel& kernel, const std::vector<Buffer>& buffers) {
  const auto* product = std::get_if<Product>(&kernel.head);
  const auto* convolution = std::get_if<Convolution>(&kernel.head);
  const bool by_rows = product != nullptr && product->lhs.shape.size() == 2 && product->lhs.place.strides[1] == 1;
  const bool one_group =
      convolution != nullptr && convolution->input.shape.back() == convolution->filter.shape.end()[-2];
  if (!by_rows && !one_group) return false;
  const auto [buffer, shape, place] = weights_of(kernel.head);
  return buffers[buffer].role == Buffer::Role::constant && is_static(shape) && place.offset.is_static();
}

Dense::Dense(const Kernel& kernel, const std::vector<Buffer>& buffers, ThreadPool& pool)
    : kernel_(&kernel),
      buffers_(&buffers),
      pool_(&pool),
      factors_(factors_of(buffers[operands_of(kernel.head)[0].buffer].dtype)) {
  constexpr int64_t overread_words = 16;
  const View weights = weights_of(kernel.head);
  const Depth depth(kernel.head, buffers[weights.buffer].dtype);
  const DenseKernel form = dense_kernel(factors_);
  const int64_t width = form.panel_width;
  const Tensor& contents = buffers[weights.buffer].contents;
  const std::size_t size = size_of(contents.dtype()) * form.spread;
  panels_ = allocate(round_up(weights.shape[1].value(), width) * depth.total() * size +
                     overread_words * width * sizeof(float));
  const auto pack = form.spread > 1 ? pack_panels<std::int16_t, std::int8_t>
                    : size == 4     ? pack_panels<float>
                    : size == 2     ? pack_panels<std::uint16_t>
                                    : pack_panels<std::uint8_t>;
  pack(contents, weights, depth, width, panels_.get(), pool);
  if (factors_ == Factors::int8) corrections_ = corrections_for(contents, weights);
  release_pages(contents);
}

std::vector<Task> Dense::tasks_for(const Bindings& sizes) const {
  const View rhs = weights_of(kernel_->head);
  const Shape shape{product(part(result_shape(kernel_->head), 0, -1)), rhs.shape[1]};
  const auto work = std::make_shared<Work>();
  work->panels = reinterpret_cast<const float*>(panels_.get());
  work->rows = shape[0].evaluate(sizes);
  work->columns = shape[1].value();
  work->kernel = dense_kernel(factors_, work->rows);
  work->left = matrix_of(operands_of(kernel_->head)[0], *buffers_, sizes);
  work->depth = Depth(kernel_->head, work->left.dtype).total() * work->left.element_size / int64_t{sizeof(float)};
  work->bias = corrections_;
  if (const auto* convolution = std::get_if<Convolution>(&kernel_->head))
    work->runs = work->patches.emplace(*convolution, sizes, work->left.element_size).runs();
  work->choose_blocks(pool_->size());
  const std::optional<Kernel> rest = work->take_epilogue(*kernel_, *buffers_, sizes);
  const auto bind = [work, pool = pool_](Frame& frame) {
    return [work, pool, &frame] {
      const int64_t blocks = count_of(work->rows, work->block_rows) * work->blocks_across();
      pool->run(
          static_cast<int>(blocks),
          [&](int index, int thread) {
            const int64_t row = index / work->blocks_across() * work->block_rows;
            work->run_block(frame, row, std::min(work->block_rows, work->rows - row),
                            index % work->blocks_across() * work->block_columns,
                            frame.workspace + thread * work->scratch_size());
          },
          frame.order);
    };
  };
  std::vector<Task> tasks{{describe_step(*kernel_, *buffers_, sizes, text("panels of {}", work->left.dtype)),
                           static_cast<std::size_t>(work->scratch_size() * pool_->size()), bind}};
  if (rest) return {tasks[0], loop_task(*rest, *buffers_, sizes, *pool_)};
  tasks[0].rows = rows_of(*work, *kernel_, sizes);
  return tasks;
}

}  // namespace stoker::cpu
