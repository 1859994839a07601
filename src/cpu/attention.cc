#include "cpu/attention.h"

#include <cstring>

#include "base/convert.h"
#include "base/rounding.h"
#include "base/strided.h"
#include "cpu/attention_kernel.h"
#include "cpu/dense_kernel.h"
#include "cpu/loop_task.h"
#include "fuse/epilogue.h"
#include "ir/axes.h"
#include "plan/arena.h"
#include "plan/describe.h"

namespace stoker::cpu {
namespace {

constexpr int64_t block_rows = 48;
constexpr int64_t least_work_of_a_thread = int64_t{128} * 1024;

// [batch..., rows, columns]
struct Matrices {
  Matrices(const View& view, const std::vector<Buffer>& buffers, const Bindings& sizes)
      : buffer(view.buffer),
        dtype(buffers[view.buffer].dtype),
        offset(view.place.offset.evaluate(sizes)),
        shape(evaluate(view.shape, sizes)),
        strides(evaluate(view.place.strides, sizes)) {}

  int64_t rows() const { return shape.end()[-2]; }
  int64_t columns() const { return shape.back(); }
  int64_t row_stride() const { return strides.end()[-2]; }

  template <class T = float>
  T* at(const Frame& frame, int64_t item, int64_t row = 0) const {
    int64_t element = offset + row * row_stride();
    for (std::size_t axis = shape.size() - 2; axis-- > 0; item /= shape[axis])
      element += item % shape[axis] * strides[axis];
    return reinterpret_cast<T*>(frame.buffers[buffer] + element * static_cast<int64_t>(size_of(dtype)));
  }

  // One row, as neighbouring elements of `wanted`. They are put in `room` unless they lie so already.
  const void* row_as(DType wanted, const std::byte* first, int64_t row, std::byte* room) const {
    const auto size = static_cast<int64_t>(size_of(dtype));
    const std::byte* from = first + row * row_stride() * size;
    if (strides.back() != 1) {
      std::byte* gathered = room + columns() * sizeof(float);
      for (int64_t i = 0; i < columns(); ++i) std::memcpy(gathered + i * size, from + i * strides.back() * size, size);
      from = gathered;
    }
    if (dtype == wanted) return from;
    convert(dtype, from, wanted, room, columns());
    return room;
  }

  BufferId buffer;
  DType dtype;
  int64_t offset;
  Extents shape;
  Extents strides;
};

struct Work {
  Matrices query;
  Matrices key;
  Matrices value;
  Matrices result;
  std::optional<Matrices> bias;
  std::optional<Matrices> mask;
  Attention form;
  DenseKernel products = dense_kernel(Factors::float32);

  int64_t keys() const { return key.rows(); }
  int64_t padded(int64_t columns) const { return round_up(columns, products.panel_width); }
  int64_t pitch() const { return gathered_pitch(keys()); }
  // In floats: both packed operands, the scores, and room for a row of the bias and one of the mask.
  int64_t scratch_floats() const {
    return padded(keys()) * key.columns() + padded(value.columns()) * keys() + (block_rows + 4) * pitch();
  }

  void pack_keys(const float* from, float* panels) const {
    const int64_t width = products.panel_width;
    const int64_t depth = key.columns();
    if (keys() % width != 0) std::fill_n(panels + keys() / width * width * depth, width * depth, 0.0F);
    for (int64_t i = 0; i < keys(); ++i, from += key.row_stride()) {
      float* to = panels + i / width * width * depth + i % width;
      for (int64_t k = 0; k < depth; ++k) to[k * width] = from[k];
    }
  }

  void pack_values(const float* from, float* panels) const {
    const int64_t width = products.panel_width;
    for (int64_t column = 0; column < value.columns(); column += width) {
      const int64_t count = std::min(width, value.columns() - column);
      for (int64_t i = 0; i < keys(); ++i, panels += width)
        std::fill(std::copy_n(from + i * value.row_stride() + column, count, panels), panels + width, 0.0F);
    }
  }

  void multiply(const float* left, int64_t left_stride, const float* panels, float* to, int64_t stride, int64_t rows,
                int64_t depth, int64_t columns) const {
    std::array<const void*, block_rows> table;
    for (int64_t i = 0; i < rows; ++i) table[i] = left + i * left_stride;
    products.multiply({.left = table.data(),
                       .right = panels,
                       .panel_size = depth * products.panel_width,
                       .result = to,
                       .result_stride = stride,
                       .rows = rows,
                       .columns = columns,
                       .runs = 1,
                       .run_length = depth,
                       .following = panels});
  }

  void run(const Frame& frame, int64_t item, Interval queries, float* scratch) const {
    float* const packed_keys = scratch;
    float* const packed_values = packed_keys + padded(keys()) * key.columns();
    float* const scores = packed_values + padded(value.columns()) * keys();
    const auto room = [&](int64_t index) {
      return reinterpret_cast<std::byte*>(scores + (block_rows + 2 * index) * pitch());
    };
    const std::byte* const biases = bias ? bias->at<std::byte>(frame, item) : nullptr;
    const std::byte* const masks = mask ? mask->at<std::byte>(frame, item) : nullptr;
    pack_keys(key.at(frame, item), packed_keys);
    pack_values(value.at(frame, item), packed_values);
    for (int64_t first = queries.first; first < queries.end; first += block_rows) {
      const int64_t rows = std::min(block_rows, queries.end - first);
      multiply(query.at(frame, item, first), query.row_stride(), packed_keys, scores, pitch(), rows, key.columns(),
               keys());
      for (int64_t i = 0; i < rows; ++i) {
        weigh_scores(
            {scores + i * pitch(), keys(),
             bias ? static_cast<const float*>(bias->row_as(DType::float32, biases, first + i, room(0))) : nullptr,
             mask ? static_cast<const bool*>(mask->row_as(DType::boolean, masks, first + i, room(1))) : nullptr},
            form);
      }
      multiply(scores, pitch(), packed_values, result.at(frame, item, first), result.row_stride(), rows, keys(),
               value.columns());
    }
  }
};

}  // namespace

// Packing the keys and values does not pay for a few queries.
bool takes_attention(const Op& attention) {
  constexpr int64_t fewest_queries = 4;
  const auto& form = attention.get<Attention>();
  const auto size_without = [&](int operand, const std::string& labels, const std::string& others) {
    Dim size = 1;
    for (int axis = 0; axis < labels.size(); ++axis)
      size = contains(others, labels[axis]) ? size : size * attention.input(operand).dim(axis);
    return size;
  };
  const Dim depth = size_without(1, form.key, form.scores);
  const Dim queries = size_without(0, form.query, form.key);
  return attention.result().dtype() == DType::float32 && depth.is_static() && depth != 0 &&
         (!queries.is_static() || queries.value() >= fewest_queries);
}

std::vector<Task> attention_tasks(const Kernel& kernel, const std::vector<Buffer>& buffers, const Bindings& sizes,
                                  ThreadPool& pool) {
  const auto& [query, key, value, bias, mask, form] = std::get<FusedAttention>(kernel.head);
  const Shape shape = result_shape(kernel.head);
  const Chain epilogue = chain_of(kernel.loops[0], shape);
  const bool only_stores = epilogue.links.empty() && epilogue.target && epilogue.target->place.strides.back() == 1 &&
                           buffers[epilogue.target->buffer].dtype == DType::float32;
  const auto bound = [&](const View& view) { return Matrices(view, buffers, sizes); };
  const auto work = std::make_shared<Work>(
      bound(query), bound(key), bound(value),
      bound(only_stores ? *epilogue.target : View{kernel.spill, shape, {0, dense_strides(shape)}}),
      bias ? std::optional(bound(*bias)) : std::nullopt, mask ? std::optional(bound(*mask)) : std::nullopt, form);

  const Step step = describe_step(kernel, buffers, sizes, "blocks of queries");
  const int64_t items = element_count(part(work->result.shape, 0, -2));
  const int64_t queries = work->result.rows();
  const int64_t threads =
      std::clamp<int64_t>(static_cast<int64_t>(step.flops / 2) / least_work_of_a_thread, 1, pool.size());
  // Each part of an item's queries packs its operands again.
  const int64_t parts =
      items % threads == 0 ? 1 : std::min(count_of(4 * threads, items), count_of(queries, block_rows));
  const int64_t scratch_size = aligned_size(work->scratch_floats() * int64_t{sizeof(float)});
  const int64_t shares = std::min(items * parts, threads > 1 ? 8 * threads : 1);
  const auto bind = [=, &pool](Frame& frame) {
    return [=, &pool, &frame] {
      pool.run(static_cast<int>(shares), [&](int share, int thread) {
        for (int64_t i = items * parts * share / shares; i < items * parts * (share + 1) / shares; ++i) {
          work->run(frame, i / parts, {queries * (i % parts) / parts, queries * (i % parts + 1) / parts},
                    reinterpret_cast<float*>(frame.workspace + thread * scratch_size));
        }
      });
    };
  };
  std::vector<Task> tasks{{step, static_cast<std::size_t>(scratch_size * pool.size()), bind}};
  if (!only_stores)
    tasks.push_back(loop_task({{}, {remainder_of(kernel, epilogue, 0)}, -1, kernel.source}, buffers, sizes, pool));
  return tasks;
}

}  // namespace stoker::cpu
