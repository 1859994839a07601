#include "cpu/loop_task.h"

#include <algorithm>

#include "cpu/tiled_loop.h"
#include "plan/describe.h"

namespace stoker::cpu {
namespace {

using Code = Instruction::Code;
using Operation = TiledLoop::Operation;

// Less work than this is done before another thread could have started on it.
constexpr int64_t least_work_to_share = int64_t{32} * 1024;

int64_t work_of(const TiledLoop& loop) { return loop.rows * loop.columns * std::ssize(loop.operations); }

struct Work {
  struct Share {
    std::size_t loop;
    Interval tiles;
  };

  Kernel kernel;
  std::vector<TiledLoop> loops;
  std::vector<Share> shares;
  std::size_t scratch_size = 0;
  int64_t size = 0;

  void run_shares(Frame& frame, ThreadPool& pool) const {
    const auto run_share = [&](int index, int thread) {
      const auto [loop, tiles] = shares[index];
      run_tiles(loops[loop], tiles.first, tiles.end, frame, frame.workspace + thread * scratch_size);
    };
    const auto count = static_cast<int>(shares.size());
    if (size >= least_work_to_share) return pool.run(count, run_share);
    for (int index = 0; index < count; ++index) run_share(index, 0);
  }

  // Each thread folds the rows that it probably wrote.
  void run_parts(Frame& frame, ThreadPool& pool, int64_t parts) const {
    const TiledLoop& loop = loops[0];
    pool.run(static_cast<int>(loop.tile_count() * parts), [&](int index, int /*thread*/) {
      const int64_t part = index % parts;
      fold_part(loop, index / parts, {loop.reduced_rows * part / parts, loop.reduced_rows * (part + 1) / parts}, frame,
                frame.workspace + index * scratch_size);
    });
    for (int64_t tile = 0; tile < loop.tile_count(); ++tile)
      finish_parts(loop, tile, parts, frame, frame.workspace + tile * parts * scratch_size);
  }
};

// A tile counts as a row.
Rows rows_of(const std::shared_ptr<const Work>& work) {
  const TiledLoop& loop = work->loops[0];
  Rows rows{.count = loop.tile_count(), .width = loop.tile_rows * loop.tile_columns, .scratch_size = loop.scratch_size};
  const auto is_store = [](const Operation& x) { return x.instruction->code == Code::store; };
  const auto stores = std::ranges::count_if(loop.operations, is_store);
  for (const Operation& access : loop.operations) {
    const BufferId buffer = access.instruction->buffer;
    const auto agrees = [&](const Operation& x) {
      return x.instruction->buffer != buffer || (is_store(x) == is_store(access) && loop.is_in_order(x));
    };
    if (buffer < 0 || !std::ranges::all_of(loop.operations, agrees)) continue;
    if (!is_store(access)) rows.inputs.push_back(buffer);
    if (is_store(access) && stores == 1) rows.output = buffer;
  }
  rows.needs = [width = rows.width, all = loop.rows * loop.columns](Interval tiles) {
    return Interval{tiles.first * width, std::min(tiles.end * width, all)};
  };
  rows.run = [work](Frame& frame, Interval tiles, std::byte* scratch) {
    run_tiles(work->loops[0], tiles.first, tiles.end, frame, scratch);
  };
  return rows;
}

}  // namespace

Task loop_task(const Kernel& kernel, const std::vector<Buffer>& buffers, const Bindings& sizes, ThreadPool& pool) {
  const auto work = std::make_shared<Work>(kernel);
  for (const Loop& loop : work->kernel.loops) {
    const TiledLoop& tiled = work->loops.emplace_back(loop, buffers, sizes);
    const int64_t tiles = tiled.tile_count();
    const int64_t shares = std::min({tiles, work_of(tiled) / least_work_to_share + 1, int64_t{4} * pool.size()});
    for (int64_t i = 0; i < shares; ++i)
      work->shares.push_back({work->loops.size() - 1, {tiles * i / shares, tiles * (i + 1) / shares}});
    work->scratch_size = std::max(work->scratch_size, tiled.scratch_size);
    work->size += work_of(tiled);
  }
  const TiledLoop& first = work->loops[0];
  const bool is_alone = work->loops.size() == 1 && first.tile_count() > 0;
  const int64_t parts = is_alone && first.schedule == Schedule::column
                            ? std::min(pool.size() / first.tile_count(), work->size / least_work_to_share)
                            : 1;
  const auto bind = [work, parts, &pool](Frame& frame) {
    return [work, parts, &pool, &frame] {
      parts > 1 ? work->run_parts(frame, pool, parts) : work->run_shares(frame, pool);
    };
  };
  return {describe_step(kernel, buffers, sizes, "tiles"),
          work->scratch_size * (work->size >= least_work_to_share ? pool.size() : 1), bind,
          is_alone && first.schedule != Schedule::column ? std::optional(rows_of(work)) : std::nullopt};
}

}  // namespace stoker::cpu
