#include "cuda/codegen/tiling.h"

#include <algorithm>
#include <array>

#include "base/rounding.h"
#include "cuda/codegen/source.h"
#include "ir/axes.h"

namespace stoker::cuda {
namespace {

// The tensor cores take 32 bytes of depth at a time.
constexpr int64_t step_bytes = 32;

struct Outline {
  int64_t rows;
  int64_t most_columns;
};

// From the tiles that reuse most to those that make most blocks.
constexpr auto outlines =
    std::to_array<Outline>({{128, 128}, {128, 64}, {64, 64}, {32, 64}, {32, 32}, {16, 32}, {16, 16}});

struct WarpgroupForm {
  int64_t rows;
  int64_t columns;
  int groups;
  int resident_blocks;
  int64_t most_bytes;  // of depth in a step
};

// On an H200, one of these is within a few percent of the best of all tiles for each layer of ResNet, U-Net and BERT.
constexpr auto warpgroup_forms = std::to_array<WarpgroupForm>({{128, 256, 2, 1, 128},
                                                               {128, 128, 1, 2, 128},
                                                               {64, 128, 1, 3, 128},
                                                               {128, 64, 1, 3, 128},
                                                               {128, 64, 1, 4, 64},
                                                               {256, 32, 2, 2, 64}});

int64_t blocks_of(const Tiling& tiling, const ProductSize& size) {
  return size.batch * count_of(size.rows, tiling.rows) * count_of(size.columns, tiling.columns);
}

// A short product is one step deep. A longer one takes the deepest step that wastes little at its end.
int64_t depth_bytes(int64_t total, int warps_deep) {
  const int64_t unit = step_bytes * warps_deep;
  const int64_t deepest = warps_deep > 2 ? 2 * unit : 128;
  if (total <= deepest * 3 / 2) return round_up(total, unit);
  return round_up(total, deepest) * 8 <= total * 9 ? deepest : deepest / 2;
}

Tiling tiling_of(const Outline& outline, const ProductSize& size, const Target& target) {
  Tiling tiling{outline.rows, round_up(count_of(size.columns, count_of(size.columns, outline.most_columns)), 16)};
  const bool wide = tiling.columns % 32 == 0 && tiling.columns > (tiling.rows == 128 ? 64 : 32);
  tiling.warps_across = wide ? 2 : 1;
  const bool tall_warps = tiling.rows >= 64 && (wide || (tiling.rows == 128 && tiling.columns <= 64));
  tiling.warps_down = static_cast<int>(tiling.rows / (tall_warps ? 32 : 16));
  // Small tiles have too few warps to hide latency, so more of them split the depth.
  const int64_t total = std::max(size.depth * size.element_bytes, step_bytes);
  const int wanted_warps = tiling.rows <= 32 && total >= 2048 ? 8 : 4;
  tiling.warps_deep = 1;
  while (tiling.threads() < 32 * wanted_warps && total >= 2 * step_bytes * tiling.warps_deep) tiling.warps_deep *= 2;
  const int64_t bytes = depth_bytes(total, tiling.warps_deep);
  tiling.depth = bytes / size.element_bytes;

  // With few blocks, memory latency is hidden by a deep pipeline; with many, by their neighbours.
  const int64_t stage_bytes = (tiling.rows + tiling.columns) * (bytes + 16);
  const int64_t budget = int64_t{blocks_of(tiling, size) <= int64_t{2} * target.multiprocessors ? 100 : 56} * 1024;
  const int64_t steps = count_of(total, bytes);
  tiling.stages = std::min(
      {std::clamp<int64_t>(budget / stage_bytes, steps > 4 ? 3 : 2, 8), steps + 1, target.shared_bytes / stage_bytes});
  const int64_t staging_bytes = tiling.warps_deep * tiling.rows * (tiling.columns + 8) * 4;
  tiling.shared_bytes = std::max(std::min(tiling.stages, steps) * stage_bytes, staging_bytes);
  return tiling;
}

std::vector<Tiling> warp_tilings(const ProductSize& size, const Target& target) {
  std::vector<Tiling> all;
  for (const Outline& outline : outlines) {
    const Tiling tiling = tiling_of(outline, size, target);
    const bool mostly_empty = tiling.rows >= 2 * size.rows && tiling.rows > 16;
    const bool repeats = !all.empty() && all.back().to_string() == tiling.to_string();
    if (!mostly_empty && !repeats && tiling.stages >= 2 && tiling.shared_bytes <= target.shared_bytes)
      all.push_back(tiling);
  }
  // The first tiling that nearly fills the GPU, and its neighbours.
  const auto fills = [&](const Tiling& tiling) {
    return blocks_of(tiling, size) * 4 >= int64_t{3} * target.multiprocessors;
  };
  const auto best = std::min(std::ranges::find_if(all, fills), all.end() - 1);
  std::vector<Tiling> chosen{*best};
  if (best + 1 != all.end()) chosen.push_back(best[1]);
  if (best != all.begin()) chosen.push_back(best[-1]);
  if (best == all.begin() && all.size() > 2) chosen.push_back(best[2]);
  return chosen;
}

std::vector<Tiling> warpgroup_tilings(const ProductSize& size, const Target& target) {
  std::vector<Tiling> tilings;
  if (target.architecture != 90 || size.element_bytes > 2) return {};
  const int64_t total = size.depth * size.element_bytes;
  for (const auto& [rows, columns, groups, blocks, most_bytes] : warpgroup_forms) {
    int64_t bytes = most_bytes;
    while (bytes > step_bytes && (total <= bytes ? 2 * total <= bytes : round_up(total, bytes) * 4 > total * 5))
      bytes /= 2;
    const int64_t steps = count_of(total, bytes);
    const int64_t stage_bytes = (rows + columns) * bytes;
    const int64_t stages = std::min({(target.shared_bytes / blocks - 1024) / stage_bytes, steps + 1, int64_t{6}});
    const Tiling tiling{
        rows,  columns, bytes / size.element_bytes, 4 * groups, 1, 1, stages, std::min(stages, steps) * stage_bytes,
        blocks};
    const bool fits = round_up(size.columns, columns) * 3 <= size.columns * 4 || (columns == 32 && size.columns < 32);
    const bool repeats = !tilings.empty() && tilings.back().to_string() == tiling.to_string();
    // Narrow tiles read the left operand again and again, which only a shallow product can afford.
    const bool is_narrow =
        columns < 128 && !tilings.empty() && tilings[0].columns > columns && (columns < 64 || total > most_bytes);
    if (fits && !repeats && !is_narrow && blocks_of(tiling, size) * 2 >= target.multiprocessors &&
        (blocks > 1 || steps > 8))
      tilings.push_back(tiling);
  }
  return tilings;
}

}  // namespace

std::string Tiling::to_string() const {
  return text("tiles {}x{}x{}{}", rows, columns, depth,
              resident_blocks > 0 ? text(" by {} warpgroups, {} deep", warps_down / 4, stages) : "");
}

// Where warpgroups have enough blocks to fill the GPU, they win.
std::vector<Tiling> tilings_for(const ProductSize& size, const Target& target, bool suits_warpgroups) {
  const std::vector<Tiling> by_warps = warp_tilings(size, target);
  const std::vector<Tiling> by_groups = suits_warpgroups ? warpgroup_tilings(size, target) : std::vector<Tiling>();
  const auto fills = [&](const Tiling& tiling) { return blocks_of(tiling, size) >= target.multiprocessors; };
  return joined(std::ranges::any_of(by_groups, fills) ? part(by_warps, 0, 1) : by_warps, by_groups);
}

}  // namespace stoker::cuda
