#include "fuse/schedule.h"

#include "ir/axes.h"

namespace stoker {

using Code = Instruction::Code;

Schedule schedule_of(const Loop& loop) {
  if (!contains(stages_of(loop), 1)) return Schedule::map;
  if (loop.row_rank == 0) return Schedule::column;
  if (loop.first_row_axis() == 0) return Schedule::row;
  // A row that is read again after its reduction, or stored whole, stays with the threads that reduced it.
  const std::vector<bool> per_element = varies_along(loop, axis_range(loop.first_row_axis(), loop.rank()));
  const std::vector<int> stages = stages_of(loop);
  int votes_for_column = 0;
  for (Register r = 0; r < loop.code.size(); ++r) {
    const Instruction& instruction = loop.code[r];
    if (!per_element[r]) continue;
    if (stages[r] > 0 || instruction.code == Code::store) return Schedule::row;
    if (instruction.code != Code::load) continue;
    const Shape& strides = instruction.place.strides;
    // What neighbouring rows share is read well either way.
    if (strides[loop.first_row_axis() - 1] == 0) continue;
    votes_for_column += int{strides[loop.first_row_axis() - 1] == 1} - int{strides.back() == 1};
  }
  return votes_for_column > 0 ? Schedule::column : Schedule::row;
}

std::vector<bool> varies_along(const Loop& loop, const Axes& axes) {
  const Axes kept = filtered(axes, [&](int axis) { return axis < loop.first_row_axis(); });
  const std::vector<bool> along_kept = kept == axes || kept.empty() ? std::vector<bool>() : varies_along(loop, kept);
  std::vector<bool> varies;
  for (const Instruction& instruction : loop.code) {
    const Shape& strides = instruction.place.strides;
    const auto moves = [&](int axis) {
      return instruction.code == Code::head || (!strides.empty() && strides[axis] != 0);
    };
    if (instruction.code == Code::reduce && kept != axes) {
      varies.push_back(!kept.empty() && along_kept[varies.size()]);
    } else {
      varies.push_back(std::ranges::any_of(axes, moves) ||
                       std::ranges::any_of(instruction.reads(), [&](Register r) -> bool { return varies[r]; }));
    }
  }
  return varies;
}

std::vector<int> stages_of(const Loop& loop) {
  std::vector<int> stages;
  for (const Instruction& instruction : loop.code) {
    int stage = 0;
    for (const Register r : instruction.reads()) stage = std::max(stage, stages[r]);
    stages.push_back(stage + int{instruction.code == Code::reduce});
  }
  return stages;
}

}  // namespace stoker
