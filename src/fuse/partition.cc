#include "fuse/partition.h"

#include <map>

#include "ir/axes.h"
#include "ir/match.h"

namespace stoker {
namespace {

// Keeps generated code, and the recursion that writes it, small.
constexpr std::size_t most_ops_in_kernel = 96;
constexpr std::size_t most_ops_in_part = 24;  // for each further part of a concatenation

// Where a kernel needs a value, relative to the element of its root that it is computing.
struct Use {
  enum class Place : std::uint8_t {
    root,      // at the same position in row-major order
    row,       // once for each run of `row_length` elements of the root
    reduced,   // at the positions that the kernel's reduction visits
    anywhere,  // somewhere else
  };
  int kernel;  // the id of the root
  Place place;
  Dim row_length;

  bool operator==(const Use&) const = default;
};

using Place = Use::Place;

bool contracts(OpKind kind) {
  return kind == OpKind::reduce || kind == OpKind::pool || kind == OpKind::recurrence || is_heavy(kind);
}

bool has_constant_operands(const Op& op) {
  const auto is_constant = [](Value x) { return constant_of(before_broadcast(x)) != nullptr; };
  return is_elementwise(op.kind()) && std::ranges::all_of(part(op.inputs(), 1), is_constant);
}

// What levels stand for is cheaper to compute again than to store.
bool scales_levels(const Op& op) {
  const bool scales = (op.kind() == OpKind::mul || op.kind() == OpKind::sub) && has_constant_operands(op);
  const Op* before = scales || keeps_order(op) ? op.input(0).producer() : nullptr;
  return before != nullptr && (rounds_to(before->kind()) || scales_levels(*before));
}

// How many elements each run has, if `axes` are the last that vary.
std::optional<Dim> trailing_length(const Shape& shape, const Axes& axes) {
  const Axes varying = varying_axes(shape);
  const Axes chosen = filtered(varying, [&](int axis) { return contains(axes, axis); });
  const bool trailing = !chosen.empty() && chosen == part(varying, -static_cast<int>(chosen.size()));
  return trailing ? std::optional(product(pick(shape, chosen))) : std::nullopt;
}

class Partitioner {
 public:
  Partitioner(const Graph& graph, const Traits& traits)
      : traits_(traits),
        ops_(graph.ops()),
        result_{std::vector<Partition::Root>(graph.value_limit())},
        facts_(graph.value_limit()) {
    for (int i = 0; i < ops_.size(); ++i) facts(ops_[i]->result()).position = i;
  }

  // Everything runs from the outputs back: a residual sum goes to the later of its two heads, and an op knows every
  // kernel that needs it before it decides where to go.
  Partition run() && {
    std::ranges::reverse(ops_);
    for (const Op* op : ops_) {
      if (is_head(*op, traits_) || op->kind() == OpKind::concat) claim_epilogue(*op);
      if (op->kind() != OpKind::recurrence) continue;
      facts(op->result()).claimed = true;
      root(op->result()) = {true, op};
    }
    for (const Op* op : ops_) {
      if (!contracts(op->kind()) || op->kind() == OpKind::reduce) continue;
      for (const Value operand : head_operands(*op)) store_operand(operand);
    }
    for (const Op* op : ops_) assign(*op);
    for (const Op* op : ops_) {
      if (rounds_to(op->kind())) find_ride(op->result());
    }
    return std::move(result_);
  }

 private:
  struct Facts {
    int position = -1;
    bool claimed = false;  // part of an anchor's kernel
    std::vector<Use> uses;
    std::size_t kernel_size = 0;
  };

  Facts& facts(Value value) { return facts_[value.id()]; }
  Partition::Root& root(Value value) { return result_.roots[value.id()]; }

  // The epilogue is the longest run of elementwise ops after which one value alone is still needed.
  void claim_epilogue(const Op& anchor) {
    std::map<int, const Op*> waiting{{facts(anchor.result()).position, &anchor}};
    std::map<int, std::size_t> open;  // values still needed, and how often
    Values members;
    std::size_t kept = 0;
    while (!waiting.empty() && members.size() < most_ops_in_kernel / 2) {
      const Op& op = *waiting.extract(waiting.begin()).mapped();
      const bool computes =
          is_elementwise(op.kind()) && anchor.kind() != OpKind::concat && traits_.takes_in_epilogue(op);
      if (&op != &anchor && (facts(op.result()).claimed || !(computes || keeps_order(op)))) break;
      for (const Value input : op.inputs()) {
        if (open.contains(input.id()) && --open[input.id()] == 0) open.erase(input.id());
      }
      members.push_back(op.result());
      if (open.empty()) kept = members.size();
      if (op.result().is_output()) break;
      open[op.result().id()] = op.result().consumers().size();
      for (const Op* consumer : op.result().consumers()) waiting.emplace(facts(consumer->result()).position, consumer);
    }
    members.resize(kept);
    for (const Value member : members) facts(member).claimed = true;
    root(members.back()) = {true, &anchor};
  }

  // An operand is read through its views where they lie on something stored anyway. Otherwise the loop that computes
  // it writes it out in the order wanted.
  void store_operand(Value operand) {
    Value base = operand;
    bool shared = false;
    while (!result_.is_stored(base) && is_view(base.producer()->kind())) {
      const Op& view = *base.producer();
      base = view.input(0);
      shared = shared || !base.has_one_use() || (view.kind() == OpKind::broadcast && !keeps_order(view));
    }
    if (!result_.is_stored(base) && constant_of(base) == nullptr) root(shared ? base : operand).stored = true;
  }

  bool may_join(const Op& op) {
    const std::vector<Use>& uses = facts(op.result()).uses;
    if (op.inputs().empty() || is_view(op.kind()) || facts(op.result()).claimed || scales_levels(op)) return true;
    if (uses.size() != 1) return false;
    const Partition::Root& kernel = result_.roots[uses[0].kernel];
    const bool in_epilogue = kernel.anchor != nullptr && kernel.anchor->kind() != OpKind::concat;
    const std::size_t loops = kernel.anchor != nullptr ? kernel.anchor->inputs().size() : 1;
    if (in_epilogue || facts_[uses[0].kernel].kernel_size >= most_ops_in_kernel + most_ops_in_part * (loops - 1))
      return false;
    if (!contracts(op.kind())) return true;
    if (uses[0].place == Place::root) return kernel.reduction == nullptr;
    if (uses[0].place != Place::row || op.kind() != OpKind::reduce) return false;
    const auto length_of = [](const Op& reduce) {
      return trailing_length(reduce.input(0).shape(), reduce.get<Reduce>().axes);
    };
    return length_of(op) == uses[0].row_length &&
           (kernel.reduction == nullptr || (kernel.spans_rows && length_of(*kernel.reduction) == uses[0].row_length));
  }

  static Use use_of_operand(const Op& op, Use use) {
    if (op.kind() == OpKind::reduce) return {use.kernel, use.place == Place::row ? Place::root : Place::reduced};
    if (is_elementwise(op.kind()) || keeps_order(op)) return use;
    if (op.kind() == OpKind::broadcast && use.place == Place::root) {
      const Axes own = pick(op.get<Axes>(), varying_axes(op.input(0).shape()));
      const std::optional<Dim> length = trailing_length(op.result().shape(), other_axes(own, op.result().rank()));
      if (length) return {use.kernel, Place::row, *length};
    }
    return {use.kernel, Place::anywhere};
  }

  void assign(const Op& op) {
    const Value value = op.result();
    std::vector<Use>& uses = facts(value).uses;
    if (op.kind() == OpKind::constant) return;
    if (value.is_output() || root(value).stored || !may_join(op)) {
      root(value).stored = true;
      uses = {{value.id(), Place::root}};
    }
    for (const Use& use : uses) {
      ++facts_[use.kernel].kernel_size;
      if (contracts(op.kind()) && !facts(value).claimed) {
        result_.roots[use.kernel].reduction = &op;
        result_.roots[use.kernel].spans_rows = use.place == Place::row;
      }
      for (const Value input : op.inputs()) {
        // Two unknown places may differ, so both count. More than two uses say nothing new.
        std::vector<Use>& others = facts(input).uses;
        const Use next = use_of_operand(op, use);
        const bool repeated = op.inputs().size() == 2 && op.input(0) == op.input(1) && is_elementwise(op.kind());
        const bool known =
            contains(others, next) && (next.place != Place::anywhere || (repeated && input.consumers().size() == 2));
        if (!known && others.size() < 2) others.push_back(next);
      }
    }
  }

  // Scaling and rounding what another kernel stores is not worth a pass over memory.
  void find_ride(Value rider) {
    if (!root(rider).stored || root(rider).anchor != nullptr) return;
    Value x = rider.producer()->input(0);
    while (!result_.is_stored(x) && has_constant_operands(*x.producer())) x = x.producer()->input(0);
    Partition::Root& carrier = root(x);
    const bool has_epilogue = carrier.anchor == nullptr || is_head(*carrier.anchor, traits_);
    if (!carrier.stored || !has_epilogue || carrier.rider || root(rider).rider) return;
    carrier.rider = rider;
    root(rider).rides = true;
  }

  const Traits& traits_;
  std::vector<Op*> ops_;
  Partition result_;
  std::vector<Facts> facts_;
};

}  // namespace

bool is_head(const Op& op, const Traits& traits) {
  return (is_heavy(op.kind()) || op.kind() == OpKind::pool) && traits.takes_as_head(op);
}

std::optional<int> column_rank_of(Value root, const Partition::Root& kernel) {
  const Op* head = kernel.anchor;
  if (head == nullptr || (head->kind() != OpKind::dense && head->kind() != OpKind::conv)) return {};
  for (int rank = 1; rank <= root.rank(); ++rank) {
    if (product(part(root.shape(), -rank)) == head->result().dim(-1)) return rank;
  }
  return {};
}

Values head_operands(const Op& head) {
  const bool may_have_bias = head.kind() == OpKind::conv || head.kind() == OpKind::dense;
  return may_have_bias ? part(head.inputs(), 0, 2) : head.inputs();
}

Partition partition(const Graph& graph, const Traits& traits) { return Partitioner(graph, traits).run(); }

}  // namespace stoker
