#include "cpu/chain.h"

#include <array>
#include <cstring>
#include <span>

#include "base/rounding.h"
#include "base/text.h"
#include "ir/axes.h"
#include "plan/arena.h"

namespace stoker::cpu {
namespace {

constexpr std::size_t most_stages = 12;
// The windows leave room for the weights in the second-level cache.
constexpr int64_t most_window_bytes = int64_t{384} * 1024;
constexpr int64_t fewest_bytes_to_keep = 4096;
// What it costs to write a byte to memory that another core may hold, and to read it back.
constexpr double flops_per_byte = 10;
// What each thread loses when all start a step together and wait for its end.
constexpr double flops_per_meeting = 200e3;

struct Stage {
  Rows rows;
  int64_t element_size;
  double flops_per_row;
  int64_t capacity = 0;  // of its window, in rows

  double flops() const { return static_cast<double>(rows.count) * flops_per_row; }
  int64_t row_bytes() const { return rows.width * element_size; }
};

class BandedChain {
 public:
  BandedChain(std::span<const Task> tasks, const std::vector<Buffer>& buffers, int threads)
      : threads_(threads), table_size_(aligned_size(std::ssize(buffers) * int64_t{sizeof(std::byte*)})) {
    for (const Task& task : tasks) {
      const Rows& rows = *task.rows;
      const auto element_size = static_cast<int64_t>(rows.output < 0 ? 0 : size_of(buffers[rows.output].dtype));
      stages_.push_back(
          {rows, element_size, std::max(task.step.flops, 2 * task.step.bytes) / static_cast<double>(rows.count)});
    }
    const Rows& last = stages_.back().rows;
    const int64_t share = count_of(last.count, threads);
    for (int64_t bands = 1;; bands += count_of(bands, 3)) {
      band_ = round_up(count_of(share, bands), last.tile);
      rehearse();
      if (window_bytes() <= most_window_bytes || band_ == last.tile) break;
    }
  }

  // In flops, against running the steps one after the other.
  double gain() const {
    if (!is_efficient_ || window_bytes() > most_window_bytes) return 0;
    double saved = flops_per_byte * kept_bytes() - waste_ - (threads_ > 1 ? threads_ * flops_per_meeting : 0);
    // A step that is too small to share keeps the other threads idle instead.
    for (const Stage& stage : stages_) saved += std::min(threads_ * flops_per_meeting, (threads_ - 1) * stage.flops());
    return saved;
  }

  double kept_bytes() const {
    double bytes = 0;
    for (const Stage& stage : feeders()) bytes += static_cast<double>(stage.rows.count * stage.row_bytes());
    return bytes;
  }

  // A table of the buffers, the windows, and what the stages want.
  int64_t scratch_size() const {
    std::size_t most = 0;
    for (const Stage& stage : stages_) most = std::max(most, stage.rows.scratch_size);
    return table_size_ + window_bytes() + aligned_size(static_cast<int64_t>(most));
  }

  // The stages see a frame in which each window's buffer starts so that the rows it holds fall on it.
  void run(Frame& whole, std::span<const BufferId> shared, int share, std::byte* scratch) const {
    Frame frame{{reinterpret_cast<std::byte**>(scratch), whole.buffers.size()}};
    for (const BufferId buffer : shared) frame.buffers[buffer] = whole.buffers[buffer];
    std::array<std::byte*, most_stages> windows{scratch + table_size_};
    for (std::size_t i = 1; i < stages_.size(); ++i) windows[i] = windows[i - 1] + window_bytes(stages_[i - 1]);
    const auto slide = [&](std::size_t i, Interval held, Interval wanted) {
      const int64_t bytes = stages_[i].row_bytes();
      if (const int64_t dropped = wanted.first - held.first; dropped > 0 && dropped < held.size())
        std::memmove(windows[i], windows[i] + dropped * bytes, (held.size() - dropped) * bytes);
      frame.buffers[stages_[i].rows.output] = windows[i] - wanted.first * bytes;
    };
    walk(share, slide,
         [&](std::size_t i, Interval rows) { stages_[i].rows.run(frame, rows, windows[stages_.size() - 1]); });
    if (frame.error_word != 0) whole.error_word |= frame.error_word;
  }

 private:
  std::span<const Stage> feeders() const { return std::span(stages_).first(stages_.size() - 1); }
  static int64_t window_bytes(const Stage& stage) { return aligned_size(stage.capacity * stage.row_bytes()); }
  int64_t window_bytes() const {
    int64_t bytes = 0;
    for (const Stage& stage : feeders()) bytes += window_bytes(stage);
    return bytes;
  }

  // For each band, from the last stage back: which rows are missing. Then those are computed from the first stage on.
  template <class Slide, class Compute>
  void walk(int share, const Slide& slide, const Compute& compute) const {
    const std::size_t last = stages_.size() - 1;
    const int64_t count = stages_[last].rows.count;
    std::array<Interval, most_stages> held{};
    for (int64_t row = count * share / threads_, end = count * (share + 1) / threads_; row < end; row += band_) {
      std::array<Interval, most_stages> missing{};
      missing[last] = {row, std::min(row + band_, end)};
      for (std::size_t i = last; i-- > 0;) {
        if (missing[i + 1].size() == 0) break;
        const Interval elements = stages_[i + 1].rows.needs(missing[i + 1]);
        const Interval wanted{elements.first / stages_[i].rows.width, count_of(elements.end, stages_[i].rows.width)};
        slide(i, held[i], wanted);
        missing[i] = {std::max(wanted.first, held[i].end), wanted.end};
        held[i] = wanted;
      }
      for (std::size_t i = 0; i <= last; ++i) {
        if (missing[i].size() > 0) compute(i, missing[i]);
      }
    }
  }

  // Finds the windows' sizes, and what is lost to uneven shares and to rows that two threads both need.
  void rehearse() {
    std::array<int64_t, most_stages> calls{};
    double longest = 0;
    for (Stage& stage : stages_) stage.capacity = 0;
    for (int share = 0; share < threads_; ++share) {
      double flops = 0;
      const auto slide = [&](std::size_t i, Interval /*held*/, Interval wanted) {
        stages_[i].capacity = std::max(stages_[i].capacity, wanted.size());
      };
      walk(share, slide, [&](std::size_t i, Interval rows) {
        ++calls[i];
        flops += static_cast<double>(rows.size()) * stages_[i].flops_per_row;
      });
      longest = std::max(longest, flops);
    }
    waste_ = longest * threads_;
    is_efficient_ = true;
    for (std::size_t i = 0; i < stages_.size(); ++i) {
      waste_ -= stages_[i].flops();
      is_efficient_ = is_efficient_ && stages_[i].rows.count >= calls[i] * stages_[i].rows.fewest;
    }
  }

  std::vector<Stage> stages_;
  int threads_;
  int64_t table_size_;
  int64_t band_ = 0;  // in rows of the last stage
  double waste_ = 0;
  bool is_efficient_ = false;
};

Task chain_task(std::span<const Task> tasks, const std::vector<Buffer>& buffers, ThreadPool& pool) {
  const auto chain = std::make_shared<const BandedChain>(tasks, buffers, pool.size());
  Task whole{{text("{} and {} more", tasks[0].step.work, tasks.size() - 1), "bands", tasks[0].step.source, 0,
              -2 * chain->kept_bytes()},
             static_cast<std::size_t>(chain->scratch_size() * pool.size())};
  for (const Task& task : tasks) {
    whole.step.flops += task.step.flops;
    whole.step.bytes += task.step.bytes;
    whole.buffers = joined(std::move(whole.buffers), task.buffers);
  }
  for (const Task& task : tasks.first(tasks.size() - 1)) std::erase(whole.buffers, task.rows->output);
  whole.bind = [chain, &pool, shared = whole.buffers](Frame& frame) {
    return [chain, &pool, shared, &frame] {
      pool.run(pool.size(), [&](int share, int thread) {
        chain->run(frame, shared, share, frame.workspace + thread * chain->scratch_size());
      });
    };
  };
  return whole;
}

}  // namespace

std::vector<Task> join_chains(std::vector<Task> tasks, const std::vector<Buffer>& buffers, ThreadPool& pool) {
  std::vector<int> users(buffers.size());
  for (const Task& task : tasks) {
    for (const BufferId buffer : task.buffers) ++users[buffer];
  }
  const auto feeds = [&](const Task& first, const Task& second) {
    if (!first.rows || !second.rows || !contains(second.rows->inputs, first.rows->output)) return false;
    const Buffer& between = buffers[first.rows->output];
    return between.role == Buffer::Role::temporary && users[first.rows->output] == 2 &&
           first.rows->count * first.rows->width * size_of(between.dtype) >= fewest_bytes_to_keep;
  };
  // The best way to cut the tasks from each on: its gain, and the length of its first chain.
  std::vector<std::pair<double, std::size_t>> best(tasks.size() + 1);
  for (std::size_t first = tasks.size(); first-- > 0;) {
    best[first] = {best[first + 1].first, 1};
    for (std::size_t last = first + 1;
         last < std::min(tasks.size(), first + most_stages) && feeds(tasks[last - 1], tasks[last]); ++last) {
      const std::size_t length = last - first + 1;
      const double gain =
          BandedChain(std::span(tasks).subspan(first, length), buffers, pool.size()).gain() + best[last + 1].first;
      if (gain > best[first].first) best[first] = {gain, length};
    }
  }
  std::vector<Task> chained;
  for (std::size_t first = 0; first < tasks.size(); first += best[first].second) {
    const std::span<const Task> chain = std::span(tasks).subspan(first, best[first].second);
    chained.push_back(chain.size() == 1 ? std::move(tasks[first]) : chain_task(chain, buffers, pool));
  }
  return chained;
}

}  // namespace stoker::cpu
