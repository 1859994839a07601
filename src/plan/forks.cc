#include "plan/forks.h"

#include <algorithm>
#include <map>
#include <set>
#include <utility>

namespace stoker {
namespace {

struct Accesses {
  std::set<BufferId> reads;
  std::set<BufferId> writes;
};

Accesses accesses_of(const Kernel& kernel) {
  const std::vector<BufferId> operands = buffers_of({kernel.head});
  Accesses accesses{{operands.begin(), operands.end()}};
  if (kernel.spill >= 0) accesses.writes.insert(kernel.spill);
  for (const Loop& loop : kernel.loops) {
    for (const Instruction& x : loop.code) {
      if (x.buffer >= 0) (x.code == Instruction::Code::store ? accesses.writes : accesses.reads).insert(x.buffer);
    }
  }
  return accesses;
}

class Finder {
 public:
  explicit Finder(const Program& program) : readers_(program.buffers.size()), last_writer_(program.buffers.size()) {
    for (const Kernel& kernel : program.kernels) {
      const auto& [reads, writes] = accesses_.emplace_back(accesses_of(kernel));
      for (const BufferId id : reads) ++readers_[id];
      for (const BufferId id : writes) last_writer_[id] = static_cast<int>(accesses_.size()) - 1;
    }
    // A recurrent kernel wants the whole device.
    for (const Kernel& kernel : program.kernels) std::holds_alternative<Recurrent>(kernel.head) ? skip() : take();
    close();
  }

  std::vector<Fork> forks() && { return std::move(forks_); }

 private:
  using BranchesByBuffer = std::map<BufferId, std::set<int>>;

  // Kernels that write one buffer write different parts of it, as those before a concatenation do.
  void take() {
    const int kernel = open_.end;
    const auto& [reads, writes] = accesses_[kernel];
    std::set<int> needed;
    for (const BufferId id : reads) needed.insert(writing_[id].begin(), writing_[id].end());
    for (const BufferId id : writes) needed.insert(reading_[id].begin(), reading_[id].end());
    if (needed.size() > 1) close();
    const int branch = needed.size() == 1 ? *needed.begin() : static_cast<int>(open_.branches.size());
    if (needed.size() != 1) open_.branches.emplace_back();
    open_.branches[branch].push_back(open_.end++);
    for (const BufferId id : reads) reading_[id].insert(branch);
    for (const BufferId id : writes) writing_[id].insert(branch);
    const auto is_shared_now = [&](BufferId id) { return readers_[id] > 1 && last_writer_[id] == kernel; };
    if (open_.branches.size() == 1 && std::ranges::any_of(writes, is_shared_now)) close();
  }

  void skip() {
    close();
    open_.first = ++open_.end;
  }

  void close() {
    Fork fork = std::exchange(open_, {open_.end, open_.end});
    std::ranges::stable_sort(fork.branches, std::greater(), &std::vector<int>::size);
    if (fork.branches.size() > 1) forks_.push_back(std::move(fork));
    reading_.clear();
    writing_.clear();
  }

  std::vector<Accesses> accesses_;
  std::vector<int> readers_;
  std::vector<int> last_writer_;
  Fork open_;
  BranchesByBuffer reading_;
  BranchesByBuffer writing_;
  std::vector<Fork> forks_;
};

}  // namespace

std::vector<Fork> find_forks(const Program& program) { return Finder(program).forks(); }

}  // namespace stoker
