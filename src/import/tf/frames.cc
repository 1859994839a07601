#include "import/tf/frames.h"

#include <algorithm>
#include <numeric>
#include <ranges>
#include <set>
#include <utility>

#include "base/fail.h"
#include "base/limits.h"
#include "ir/axes.h"

namespace stoker::tf {
namespace {

const NodeDef loop_node{"while", "While"};
const NodeDef if_node{"if", "If"};

bool is(const FlatNode& node, std::string_view op) {
  const std::string_view own = node.def->op;
  return node.feed < 0 && (own.starts_with("Ref") ? own.substr(3) : own) == op;
}

// One level of what a node runs within: a loop's frame, or one side of a predicate.
struct Guard {
  std::string frame;
  Endpoint predicate{};
  int side = 0;
  bool operator==(const Guard&) const = default;
};
using Nesting = std::vector<Guard>;

// A node that ends a branch or a loop, as one result of the node that replaces it. That goes by its first member.
struct Membership {
  int leader;
  int result;
};

struct Frame {
  std::vector<int> variables;  // their Merge nodes
  std::optional<Endpoint> condition;
  int leader = -1;
};

// Finds out what each node runs within, and which nodes make up each loop and each If.
class Structure {
 public:
  explicit Structure(const FlatGraph& graph) : flat(graph), nestings_(graph.nodes.size()) {
    for (int number = 0; number < flat.nodes.size(); ++number) place(number);
    for (int number = 0; number < flat.nodes.size(); ++number) {
      if (is(node(number), "Exit")) add_exit(number);
    }
    group_merges();
  }

  const FlatNode& node(int number) const { return flat.nodes[number]; }
  std::size_t depth(int number) const { return nestings_[number].size(); }

  Endpoint input(int number, std::size_t index) const {
    if (index >= node(number).inputs.size()) fail(ErrorKind::model, "{} lacks an input", node(number).name);
    return node(number).inputs[index];
  }

  // It hands its first input in to a frame or a branch, and itself runs outside.
  bool is_entrance(int number) const {
    return is(node(number), "Enter") || (is(node(number), "Switch") && !is_loop_switch(number));
  }
  bool is_loop_switch(int number) const {
    return is(node(number), "Switch") && is(node(input(number, 1).node), "LoopCond");
  }

  // The predicate that a Merge decides by, and which of its inputs is taken when that is true.
  std::optional<std::pair<Endpoint, int>> decision_of(int merge) const {
    for (int index = 0; index < node(merge).inputs.size(); ++index) {
      const Nesting nesting = nesting_of(input(merge, index));
      if (nesting.size() == depth(merge)) continue;
      const Guard& guard = nesting[depth(merge)];
      if (node(merge).inputs.size() != 2 || !guard.frame.empty())
        fail(ErrorKind::unsupported, "{} merges tensors that are not the two sides of one predicate", node(merge).name);
      return std::pair(guard.predicate, guard.side == 1 ? index : 1 - index);
    }
    return {};
  }

  const FlatGraph& flat;
  std::map<int, Membership> memberships;
  std::map<int, std::vector<int>> merges;  // by their leader
  std::map<int, Frame> loops;              // likewise

 private:
  Nesting nesting_of(Endpoint tensor) const {
    Nesting nesting = nestings_[tensor.node];
    if (is(node(tensor.node), "Enter")) {
      const auto* frame = node(tensor.node).def->find<std::string>("frame_name");
      nesting.push_back({"frame " + (frame != nullptr ? *frame : "")});
    } else if (tensor.index >= 0 && is_entrance(tensor.node)) {
      nesting.push_back({"", origin_of(flat, input(tensor.node, 1)), tensor.index});
    }
    return nesting;
  }

  bool is_loop_variable(int number) const {
    return is(node(number), "Merge") &&
           std::ranges::any_of(node(number).inputs, [&](Endpoint x) { return is(node(x.node), "NextIteration"); });
  }

  void place(int number) {
    Nesting& own = nestings_[number];
    std::vector<Endpoint> sources = node(number).inputs;
    for (const int earlier : node(number).after) sources.push_back({earlier, -1});
    for (const Endpoint source : sources) {
      if (source.node < number && nesting_of(source).size() > own.size()) own = nesting_of(source);
    }
    if (own.size() > limits::deepest_call)
      fail(ErrorKind::model, "the loops and branches around {} nest past the limit of {}", node(number).name,
           limits::deepest_call);
    const bool varies = is_loop_variable(number);
    if (is(node(number), "Merge") && !varies) {
      for (const Endpoint source : node(number).inputs)
        own.erase(std::ranges::mismatch(own, nesting_of(source)).in1, own.end());
    }
    if (!varies && !is(node(number), "LoopCond") && !is(node(number), "Exit")) return;
    if (own.empty() || own.back().frame.empty())
      fail(ErrorKind::model, "{} is not directly within a loop", node(number).name);
    Frame& frame = frames_[own.back().frame];
    if (varies) frame.variables.push_back(number);
    if (is(node(number), "LoopCond")) frame.condition = input(number, 0);
    if (is(node(number), "Exit")) own.pop_back();
  }

  void add_exit(int exit) {
    const int gate = origin_of(flat, input(exit, 0)).node;
    const auto frame =
        is_loop_switch(gate) && depth(gate) > 0 ? frames_.find(nestings_[gate].back().frame) : frames_.end();
    const int result = frame != frames_.end() ? positions(frame->second.variables, {input(gate, 0).node})[0] : -1;
    if (result < 0)
      fail(ErrorKind::unsupported, "{} takes something other than a variable out of its loop", node(exit).name);
    if (!frame->second.condition) fail(ErrorKind::model, "the loop that {} leaves has no LoopCond", node(exit).name);
    if (frame->second.leader < 0) {
      frame->second.leader = exit;
      loops[exit] = frame->second;
    }
    memberships[exit] = {frame->second.leader, result};
  }

  // Merges that need the same work become one If. To join all of a predicate's could make a cycle.
  void group_merges() {
    std::vector<int> leaders = axis_range(0, static_cast<int>(flat.nodes.size()));
    const auto leader_of = [&](int merge) {
      while (leaders[merge] != merge) merge = leaders[merge];
      return merge;
    };
    const std::vector<int> deciding =
        filtered(leaders, [&](int x) { return is(node(x), "Merge") && !is_loop_variable(x) && decision_of(x); });
    std::map<std::pair<int, std::size_t>, int> users;  // the first Merge of a depth to need a node
    for (const int merge : deciding) {
      for (std::vector<int> pending = needs_of(merge); !pending.empty();) {
        const int number = pending.back();
        pending.pop_back();
        if (depth(number) <= depth(merge) || is_trivial(number, depth(merge))) continue;
        const auto [user, is_first] = users.try_emplace({number, depth(merge)}, merge);
        if (is_first) pending = joined(std::move(pending), needs_of(number));
        leaders[leader_of(merge)] = leader_of(user->second);
      }
    }
    for (const int merge : deciding) {
      std::vector<int>& group = merges[leader_of(merge)];
      memberships[merge] = {leader_of(merge), static_cast<int>(group.size())};
      group.push_back(merge);
    }
  }

  std::vector<int> needs_of(int number) const {
    std::vector<int> needs = node(number).after;
    for (const Endpoint source : node(number).inputs) needs.push_back(source.node);
    return needs;
  }

  // It costs nothing to repeat in several Ifs.
  bool is_trivial(int number, std::size_t outer_depth) const {
    const auto is_outside_or_copy = [&](int need) { return depth(origin_of(flat, {need, 0}).node) <= outer_depth; };
    return (is(node(number), "Const") || is(node(number), "Identity")) &&
           std::ranges::all_of(needs_of(number), is_outside_or_copy);
  }

  std::vector<Nesting> nestings_;
  std::map<std::string, Frame> frames_;
};

// Copies the nodes of one depth that some tensors need. Those further in become regions, and what comes from further
// out becomes an input of `owner`.
class Extractor {
 public:
  Extractor(const Structure& structure, std::size_t depth, FlatNode& owner, std::vector<int> variables = {})
      : structure_(structure), depth_(depth), owner_(owner), variables_(std::move(variables)) {}

  FlatGraph run(const std::vector<Endpoint>& fetches, const std::vector<int>& targets = {}) && {
    for (const int target : targets) visit(target);
    for (const Endpoint fetch : fetches) {
      visit(fetch.node);
      const Endpoint twin = twin_of(fetch);
      out_.fetches.push_back(twin);
    }
    return std::move(out_);
  }

 private:
  int variable_of(int number) const {
    return positions(variables_, {structure_.is_loop_switch(number) ? structure_.input(number, 0).node : number})[0];
  }

  bool is_fed(int number) const { return structure_.depth(number) < depth_ || variable_of(number) >= 0; }

  int unit_of(int number) const {
    return structure_.memberships.contains(number) ? structure_.memberships.at(number).leader : number;
  }

  // An If's first input is its predicate, and is no feed.
  int feed_for(Endpoint tensor) {
    if (variable_of(tensor.node) >= 0) return variable_of(tensor.node);
    if (structure_.is_entrance(tensor.node)) {
      owner_.after = joined(owner_.after, structure_.node(tensor.node).after);
      tensor = structure_.input(tensor.node, 0);
    }
    const int first = variables_.empty() ? 1 : 0;
    const auto known = std::find(owner_.inputs.begin() + first + std::ssize(variables_), owner_.inputs.end(), tensor);
    const auto position = static_cast<int>(known - owner_.inputs.begin());
    if (known == owner_.inputs.end()) owner_.inputs.push_back(tensor);
    return position - first;
  }

  Endpoint twin_of(Endpoint tensor) {
    const FlatNode& source = structure_.node(tensor.node);
    if (is_fed(tensor.node)) {
      out_.nodes.push_back({source.def, source.name, {}, feed_for(tensor)});
      return {static_cast<int>(out_.nodes.size()) - 1, 0};
    }
    if (!twins_.contains(unit_of(tensor.node))) fail(ErrorKind::model, "{} is part of a cycle", source.name);
    if (!structure_.memberships.contains(tensor.node)) return {twins_[tensor.node], tensor.index};
    if (tensor.index > 0) fail(ErrorKind::unsupported, "the model reads which input {} took", source.name);
    return {twins_[unit_of(tensor.node)], structure_.memberships.at(tensor.node).result};
  }

  FlatNode loop_of(int exit) const {
    const Frame& frame = structure_.loops.at(exit);
    FlatNode loop{&loop_node, structure_.node(exit).name};
    std::vector<Endpoint> next_values;
    std::vector<int> effects;
    for (const int merge : frame.variables) {
      const int forward = is(structure_.node(structure_.input(merge, 0).node), "NextIteration") ? 1 : 0;
      const int enter = structure_.input(merge, forward).node;
      const int next = structure_.input(merge, 1 - forward).node;
      loop.inputs.push_back(structure_.input(enter, 0));
      loop.after = joined(loop.after, structure_.node(enter).after);
      next_values.push_back(structure_.input(next, 0));
      effects = joined(effects, structure_.node(next).after);
    }
    FlatGraph condition = Extractor(structure_, depth_ + 1, loop, frame.variables).run({*frame.condition});
    FlatGraph body = Extractor(structure_, depth_ + 1, loop, frame.variables).run(next_values, effects);
    loop.regions = {std::move(condition), std::move(body)};
    return loop;
  }

  FlatNode if_of(int leader) const {
    FlatNode choice{&if_node, structure_.node(leader).name, {structure_.decision_of(leader)->first}};
    for (const bool side : {true, false}) {
      std::vector<Endpoint> results;
      for (const int merge : structure_.merges.at(leader)) {
        const int if_true = structure_.decision_of(merge)->second;
        results.push_back(structure_.input(merge, side ? if_true : 1 - if_true));
      }
      FlatGraph region = Extractor(structure_, depth_ + 1, choice).run(results);
      choice.regions.push_back(std::move(region));
    }
    for (const int merge : structure_.merges.at(leader))
      choice.after = joined(choice.after, structure_.node(merge).after);
    return choice;
  }

  // Its inputs are still those of the whole graph.
  FlatNode draft_of(int unit) const {
    if (!structure_.memberships.contains(unit)) return structure_.node(unit);
    return structure_.merges.contains(unit) ? if_of(unit) : loop_of(unit);
  }

  void finish(int unit, FlatNode node) {
    for (Endpoint& input : node.inputs) input = twin_of(input);
    for (const int earlier : std::exchange(node.after, {})) {
      if (structure_.depth(earlier) >= depth_) continue;
      owner_.after.push_back(structure_.is_entrance(earlier) ? structure_.input(earlier, 0).node : earlier);
    }
    twins_[unit] = static_cast<int>(out_.nodes.size());
    out_.nodes.push_back(std::move(node));
  }

  // Depth first, with a stack of its own, since graphs are deeper than the call stack.
  void visit(int root) {
    std::vector<std::pair<int, std::optional<FlatNode>>> tasks{{root, std::nullopt}};
    while (!tasks.empty()) {
      auto [number, draft] = std::move(tasks.back());
      tasks.pop_back();
      if (draft) {
        finish(number, std::move(*draft));
      } else if (!is_fed(number) && visited_.insert(unit_of(number)).second) {
        FlatNode node = draft_of(unit_of(number));
        std::vector<int> needs = node.after;
        for (const Endpoint input : node.inputs) needs.push_back(input.node);
        tasks.emplace_back(unit_of(number), std::move(node));
        for (const int need : std::views::reverse(needs)) tasks.emplace_back(need, std::nullopt);
      }
    }
  }

  const Structure& structure_;
  std::size_t depth_;
  FlatNode& owner_;
  std::vector<int> variables_;
  FlatGraph out_;
  std::set<int> visited_;
  std::map<int, int> twins_;
};

}  // namespace

FlatGraph raise_control_flow(FlatGraph flat) {
  if (std::ranges::none_of(flat.nodes, [](const FlatNode& node) { return is(node, "Merge"); })) return flat;
  const Structure structure(flat);
  const auto is_outermost = [&](int number) { return structure.depth(number) == 0 && !structure.is_entrance(number); };
  FlatNode nobody{};
  return Extractor(structure, 0, nobody)
      .run(flat.fetches, filtered(axis_range(0, static_cast<int>(flat.nodes.size())), is_outermost));
}

}  // namespace stoker::tf
