#include "segment/segment.h"

#include <ranges>
#include <set>

#include "base/dtype.h"
#include "base/text.h"
#include "ir/axes.h"
#include "ir/match.h"

namespace stoker {
namespace {

// Time passes in turns, and the sites take them in rotation. An op can run in any turn of its site that is not before
// its operands'. All ops of one turn are one segment, so there can be no cycle between segments.
constexpr int site_count = 3;

Site site_of(int turn) { return static_cast<Site>(turn % site_count); }

class Segmenter {
 public:
  Segmenter(const Graph& graph, const std::function<Assignment(const Op&)>& assign)
      : graph_(graph), ops_(filtered(graph.ops(), [](const Op* op) { return !is_free(*op); })) {
    for (const Op* op : ops_) {
      assignments_.emplace(op->id(), assign(*op));
      if (!is_opaque(op->kind())) continue;
      for (const std::string& symbol : symbols_at(*op)) {
        if (depends_on_data(symbol)) binders_.emplace(symbol, op);
      }
    }
  }

  std::vector<Segment> run(Site preferred, int least_gpu_ops) && {
    do {
      choose_turns();
    } while (demote_small_segments(least_gpu_ops));
    for (const Op* op : ops_) add(*op, pieces_[turns_[op->id()]]);
    const Values results = graph_.results();
    for (int index = 0; index < results.size(); ++index) {
      Piece& piece = pieces_[turn_for_result(results[index], preferred)];
      add_output(piece, results[index], index);
    }
    std::vector<Segment> segments;
    for (auto& [turn, piece] : pieces_) {
      piece.segment.site = site_of(turn);
      for (const Assumption& assumption : graph_.assumptions()) {
        if (site_of(turn) == Site::evaluator && depends_on_data({assumption.left, assumption.right}))
          piece.segment.graph.assume(assumption);
      }
      segments.push_back(std::move(piece.segment));
    }
    return segments;
  }

 private:
  struct Piece {
    Segment segment;
    std::map<int, Value> twins;  // by the id in the whole graph
  };

  // The ops that have to run before this value can be had: its producer, seen through free ops, and those that bind the
  // sizes on the way.
  std::vector<const Op*> sources_of(Value value) const {
    const Op* producer = value.producer();
    if (producer == nullptr) return {};
    return is_free(*producer) ? awaited_by(*producer) : std::vector{producer};
  }

  std::vector<const Op*> awaited_by(const Op& op) const {
    std::vector<const Op*> awaited;
    for (const Value input : op.inputs()) awaited = joined(std::move(awaited), sources_of(input));
    for (const std::string& symbol : binders_.empty() ? std::set<std::string>() : symbols_at(op)) {
      if (binders_.contains(symbol) && binders_.at(symbol) != &op) awaited.push_back(binders_.at(symbol));
    }
    return awaited;
  }

  // As early as possible gives the fewest turns. Within those, as late as possible keeps a network in one piece when
  // only a part of it has to wait for the host.
  void choose_turns() {
    std::set<int> used;
    for (const Op* op : ops_) {
      int turn = 0;
      for (const Op* source : awaited_by(*op)) turn = std::max(turn, turns_[source->id()]);
      while (site_of(turn) != assignments_.at(op->id()).site) ++turn;
      used.insert(turns_[op->id()] = turn);
    }
    std::map<int, int> deadlines;
    for (const Op* op : std::views::reverse(ops_)) {
      int turn = deadlines.try_emplace(op->id(), *used.rbegin()).first->second;
      while (site_of(turn) != assignments_.at(op->id()).site || !used.contains(turn)) --turn;
      turns_[op->id()] = turn;
      for (const Op* source : awaited_by(*op)) {
        int& deadline = deadlines.try_emplace(source->id(), turn).first->second;
        deadline = std::min(deadline, turn);
      }
    }
  }

  bool demote_small_segments(int least_gpu_ops) {
    std::map<int, int> sizes;
    for (const Op* op : ops_) {
      const bool has_bias = (op->kind() == OpKind::dense || op->kind() == OpKind::conv) && op->inputs().size() > 2;
      sizes[turns_[op->id()]] += has_bias ? 2 : 1;
    }
    bool any = false;
    for (const Op* op : ops_) {
      const int turn = turns_[op->id()];
      if (sizes.size() == 1 || site_of(turn) != Site::gpu || sizes[turn] >= least_gpu_ops) continue;
      assignments_[op->id()] = {Site::cpu, text("its GPU segment would have fewer than {} ops", least_gpu_ops)};
      any = true;
    }
    return any;
  }

  // An argument or a constant that is a result is copied by the last segment that can hold it.
  int turn_for_result(Value result, Site preferred) const {
    int turn = -1;
    for (const Op* source : sources_of(result)) turn = std::max(turn, turns_.at(source->id()));
    if (turn < 0 && is_host_only(result.dtype())) return static_cast<int>(Site::evaluator);
    if (turn < 0) return pieces_.empty() ? static_cast<int>(preferred) : pieces_.rbegin()->first;
    return turn;
  }

  Value twin_of(Value value, Piece& piece) {
    if (piece.twins.contains(value.id())) return piece.twins[value.id()];
    const Op* producer = value.producer();
    if (producer != nullptr && is_free(*producer)) {
      add(*producer, piece);
      return piece.twins[value.id()];
    }
    if (producer != nullptr) {
      Piece& source = pieces_[turns_[producer->id()]];
      if (!contains(source.segment.outputs, value.id())) add_output(source, value, -1);
    }
    piece.segment.inputs.push_back(value.id());
    return piece.twins[value.id()] = piece.segment.graph.add_input(name_of(value), value.type());
  }

  void add(const Op& op, Piece& piece) {
    Values inputs;
    for (const Value input : op.inputs()) inputs.push_back(twin_of(input, piece));
    std::vector<Type> types;
    for (const Value result : op.results()) types.push_back(result.type());
    const Op& twin = piece.segment.graph.insert(nullptr, op.kind(), op.attributes(), inputs, types, op.origin());
    for (std::size_t i = 0; i < types.size(); ++i) piece.twins[op.results()[i].id()] = twin.results()[i];
    if (!is_free(op)) piece.segment.reasons[twin.id()] = assignments_.at(op.id()).reason;
  }

  void add_output(Piece& piece, Value value, int result) {
    Segment& segment = piece.segment;
    const int known = positions(segment.outputs, {value.id()})[0];
    if (known >= 0 && segment.results[known] < 0) {
      segment.results[known] = result;
      return;
    }
    const bool is_output = result >= 0 && result < graph_.outputs().size();
    segment.graph.add_output(is_output ? graph_.outputs()[result].name : name_of(value), twin_of(value, piece));
    segment.outputs.push_back(value.id());
    segment.results.push_back(result);
  }

  std::string name_of(Value value) const {
    if (value.producer() != nullptr) return value.producer()->source();
    const auto input = std::ranges::find(graph_.inputs(), value, &Port::value);
    return input != graph_.inputs().end() ? input->name
                                          : std::ranges::find(graph_.variables(), value, &Variable::value)->name;
  }

  const Graph& graph_;
  std::vector<Op*> ops_;
  // By the id of an op.
  std::map<int, Assignment> assignments_;
  std::map<int, int> turns_;
  std::map<std::string, const Op*> binders_;
  std::map<int, Piece> pieces_;  // by turn
};

}  // namespace

std::vector<Segment> segment(const Graph& graph, const std::function<Assignment(const Op&)>& assign, Site preferred,
                             int least_gpu_ops) {
  return Segmenter(graph, assign).run(preferred, least_gpu_ops);
}

std::vector<std::string> symbols_of(const Graph& graph) {
  std::set<std::string> symbols;
  for (const Value value : graph.arguments()) symbols.merge(symbols_in(value.shape()));
  for (const Op* op : graph.ops()) symbols.merge(symbols_at(*op));
  return {symbols.begin(), symbols.end()};
}

}  // namespace stoker
