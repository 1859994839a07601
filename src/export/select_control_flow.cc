#include "base/dtype.h"
#include "export/flex.h"
#include "export/selector.h"
#include "host/elements.h"
#include "ir/axes.h"
#include "ir/match.h"
#include "passes/loops.h"

namespace stoker::tflite {
namespace {

// A region as a subgraph. The named sizes that it cannot read from its own tensors become further inputs, and
// `outer_sizes` lists those for all the regions of one op.
class Nested {
 public:
  Nested(Assembly& assembly, std::vector<std::string>& outer_sizes)
      : w([this](const std::string& name) { return size_input(name); }),
        selector(assembly, w),
        outer_sizes_(outer_sizes) {}
  Nested(const Nested&) = delete;
  Nested& operator=(const Nested&) = delete;

  Operands run(const Region& region, const Operands& arguments) {
    Graph graph = region->copy();
    legalize(graph);
    return selector.run(graph, arguments);
  }

  const Operands& size_inputs() {
    while (size_inputs_.size() < outer_sizes_.size()) size_inputs_.push_back(w.input("size", {DType::int32, {1}}));
    return size_inputs_;
  }

  int64_t finish(const std::string& name, const Operands& outputs, bool passes_on) {
    size_inputs();
    Assembly& assembly = selector.assembly;
    assembly.model.subgraphs.push_back(std::move(w).finish(name, outputs, passes_on));
    return std::ssize(assembly.model.subgraphs) - 1;
  }

  Writer w;
  Selector selector;

 private:
  Operand size_input(const std::string& name) {
    if (!contains(outer_sizes_, name)) outer_sizes_.push_back(name);
    return size_inputs()[positions(outer_sizes_, {name})[0]];
  }

  std::vector<std::string>& outer_sizes_;
  Operands size_inputs_;
};

Operands with_sizes(Operands operands, const std::vector<std::string>& names, Writer& w) {
  for (const std::string& name : names) operands.push_back(w.sizes({Dim::symbol(name)}));
  return operands;
}

std::vector<Type> types_of(const Operands& operands) {
  std::vector<Type> types;
  for (const Operand& x : operands) types.push_back(x.type);
  return types;
}

bool has_verbatim_effect(const Selector& s, const Op& op) {
  if (s.assembly.verbatim.find(op) != nullptr) return !op.get<HostCall>().is_pure;
  return std::ranges::any_of(regions_of(op.attributes()), [&](const Region& region) {
    return std::ranges::any_of(region->ops(), [&](const Op* inner) { return has_verbatim_effect(s, *inner); });
  });
}

bool appends(const Writer& w, const Operand& position) {
  const Tensor* fixed = w.data_of(position);
  return fixed != nullptr && fixed->dtype() == DType::int64 && fixed->values<int64_t>()[0] == end_of_list;
}

// Unless lists are lowered, a loop holds each as TensorFlow does, in a scalar variant. It keeps its elements' dtype.
Operand as_variant(Writer& w, Operand x) {
  w.def(x).kind = TensorDef::Kind::variant;
  return x;
}

Operand list_op(Writer& w, tf::NodeDef def, const Operands& inputs, const Type& result) {
  def.attributes.emplace_back("element_dtype", tf::TypeCode::of(result.dtype));
  return w.add(flex_operator(def, inputs.size()), inputs, {result})[0];
}

Operand list_from(Writer& w, const Operand& rows) {
  return as_variant(
      w, list_op(w, {.op = "TensorListFromTensor", .attributes = {{"shape_type", tf::TypeCode::of(DType::int32)}}},
                 {rows, w.sizes(part(rows.shape(), 1))}, {rows.dtype(), {}}));
}

Operand written_by_flex(Writer& w, const Operand& list, bool grows, const Operand& position, const Operand& row) {
  if (appends(w, position)) return as_variant(w, list_op(w, {.op = "TensorListPushBack"}, {list, row}, list.type));
  tf::NodeDef def{.op = "TensorListSetItem"};
  if (grows) def.attributes.emplace_back("resize_if_index_out_of_bounds", true);
  return as_variant(w, list_op(w, def, {list, w.cast(position, DType::int32), row}, list.type));
}

bool uses_variants(Assembly& assembly, const Op& loop) {
  if (assembly.options.lower_tensor_lists || loop.get<WhileLoop>().list_count == 0) return false;
  if (assembly.options.select_tf_ops == SelectTfOps::none) {
    fail(
        ErrorKind::unsupported,
        "the loop {} writes a tensor list, which --no-lower-tensor-lists leaves to Flex ops; add --select-tf-ops allow",
        loop.source());
  }
  assembly.effective.insert("--no-lower-tensor-lists");
  return true;
}

Operand written(Selector& s, Operand list, bool grows, const Operand& position, const Operand& row) {
  if (s.w.def(list).kind == TensorDef::Kind::variant) return written_by_flex(s.w, list, grows, position, row);
  if (appends(s.w, position)) return s.w.concat({list, s.w.reshape(row, joined(Shape{1}, row.shape()))}, 0);
  if (grows) {
    const std::string needed = text("?needed{}", list.id);
    s.w.learn_size(needed,
                   s.w.add("ADD", {s.w.cast(position, DType::int32), s.w.scalar(DType::int32, 1)}, {DType::int32, {}}));
    stoker::Padding padding{Shape(list.rank(), 0), Shape(list.rank(), 0)};
    padding.high[0] = max(Dim::symbol(needed) - list.shape()[0], 0);
    list = s.w.pad(list, padding, s.w.constant(host::make_blank(list.dtype(), {})));
  }
  return s.updated(list, position, row);
}

// WHILE fails on a variable that starts out empty, so such a one goes round with a row to spare.
struct Spare {
  explicit Spare(const Shape& initial)
      : axes(filtered(axis_range(0, static_cast<int>(initial.size())), [&](int axis) { return initial[axis] == 0; })) {}

  Type added(Type type) const {
    for (const int axis : axes) type.shape[axis] += 1;
    return type;
  }

  Operand added(const Operand& x, Writer& w) const {
    stoker::Padding padding{Shape(x.rank(), 0), Shape(x.rank(), 0)};
    for (const int axis : axes) padding.low[axis] = 1;
    if (axes.empty()) return x;
    const Operand zero = w.constant(host::make_blank(x.dtype(), {}));
    return product(x.shape()) == 0 ? w.broadcast(zero, added(x.type).shape) : w.pad(x, padding, zero);
  }

  Operand removed(Operand x, Writer& w) const {
    for (const int axis : axes) x = w.slice_axis(x, axis, 1, x.shape()[axis] - 1);
    w.learn_sizes(x);
    return x;
  }

  Axes axes;
};

// The variables are the op's operands. Whether to go on is the first, so the condition only has to hand it back.
Operands loop(Selector& s, const Op& op) {
  const Region& region = op.get<WhileLoop>().body;
  const LoopParts parts(op, *region);
  const int first_list = 1 + static_cast<int>(region->inputs().size());
  const Axes changing = joined(axis_range(1, 1 + static_cast<int>(parts.next.size())),
                               axis_range(first_list, static_cast<int>(op.inputs().size())));
  std::vector<Type> inner_types{parts.start.type()};
  for (const Value x : joined(region->arguments(), parts.final_lists)) inner_types.push_back(computed(x.type()));

  std::vector<std::string> sizes;
  Nested body(s.assembly, sizes);
  Nested condition(s.assembly, sizes);
  std::vector<Spare> spares;
  Operands initial;
  Operands next;
  Operands inside;
  const std::size_t first_variant = uses_variants(s.assembly, op) ? first_list : inner_types.size();
  for (std::size_t i = 0; i < first_variant; ++i) {
    const Spare& spare = spares.emplace_back(op.input(i).shape());
    initial.push_back(spare.added(s.operand(op.input(i)), s.w));
    condition.w.input("variable", spare.added(inner_types[i]));
    inside.push_back(spare.removed(next.emplace_back(body.w.input("variable", spare.added(inner_types[i]))), body.w));
  }
  for (std::size_t i = first_variant; i < inner_types.size(); ++i) {
    spares.emplace_back(Shape());
    const Type type = initial.emplace_back(list_from(s.w, s.operand(op.input(i)))).type;
    as_variant(condition.w, condition.w.input("list", type));
    inside.push_back(next.emplace_back(as_variant(body.w, body.w.input("list", type))));
  }
  const Operands results = body.run(region, part(inside, 1, first_list));
  std::copy_n(results.begin(), 1 + parts.next.size(), next.begin());
  for (std::size_t i = 0, at = 1 + parts.next.size(); i < parts.lists.size(); ++i, at += 2) {
    next[first_list + i] = written(body.selector, inside[first_list + i],
                                   parts.lists[i].dim(0) != parts.final_lists[i].dim(0), results[at], results[at + 1]);
  }
  for (const int i : changing) next[i] = spares[i].added(next[i], body.w);
  const OpOptions options{
      {"body_subgraph_index", body.finish(op.source() + "/body", joined(next, body.size_inputs()), true)},
      {"cond_subgraph_index", condition.finish(op.source() + "/condition", {condition.w.operand(0)}, true)}};

  initial = with_sizes(initial, sizes, s.w);
  std::vector<Type> types = types_of(initial);
  for (std::size_t i = 0; i < changing.size() && changing[i] < first_variant; ++i)
    types[changing[i]] = spares[changing[i]].added(computed(op.results()[i].type()));
  Operands final = s.w.add({.op = "WHILE", .options = options}, initial, types);
  if (has_verbatim_effect(s, op)) s.w.keep_last();
  for (const int i : changing) final[i] = spares[i].removed(final[i], s.w);
  for (std::size_t i = first_variant; i < inner_types.size(); ++i) {
    const Operands operands{as_variant(s.w, final[i]), s.w.sizes(part(inner_types[i].shape, 1))};
    final[i] = list_op(s.w, {.op = "TensorListStack"}, operands, inner_types[i]);
  }
  return pick(final, changing);
}

// (index, arguments...): one IF for each branch from `first` on but the last.
Operands branch(Selector& s, const Op& op, std::size_t first, const Operands& inputs) {
  const std::vector<Region>& regions = op.get<Branches>().regions;
  const bool is_last = first + 2 >= regions.size();
  const Operands arguments = part(inputs, is_last ? 1 : 0);
  std::vector<std::string> sizes;
  std::array<Nested, 2> sides{Nested(s.assembly, sizes), Nested(s.assembly, sizes)};
  std::array<Operands, 2> results;
  for (std::size_t side = 0; side < 2; ++side) {
    Operands own;
    for (const Operand& x : arguments) own.push_back(sides[side].w.input("argument", x.type));
    results[side] = side == 1 && !is_last ? branch(sides[side].selector, op, first + 1, own)
                                          : sides[side].run(regions[std::min(first + side, regions.size() - 1)],
                                                            part(own, is_last ? 0 : 1));
  }
  const OpOptions options{{"then_subgraph_index", sides[0].finish(op.source() + "/then", results[0], false)},
                          {"else_subgraph_index", sides[1].finish(op.source() + "/else", results[1], false)}};
  std::vector<Type> types;
  for (const Value result : op.results()) types.push_back(computed(result.type()));
  // An If's index is its negated condition.
  const Operator* cast = first == 0 ? s.w.producer(inputs[0], {"CAST"}) : nullptr;
  const Operator* negation = cast != nullptr ? s.w.producer(s.w.operand(cast->inputs[0]), {"LOGICAL_NOT"}) : nullptr;
  const Operand is_this =
      negation != nullptr
          ? s.w.operand(negation->inputs[0])
          : s.w.add("EQUAL", {inputs[0], s.w.scalar(DType::int32, static_cast<double>(first))}, {DType::boolean, {}});
  Operands chosen =
      s.w.add({.op = "IF", .options = options}, with_sizes(joined(Operands{is_this}, arguments), sizes, s.w), types);
  if (has_verbatim_effect(s, op)) s.w.keep_last();
  return chosen;
}

}  // namespace

Operands select_control_flow(Selector& s, const Op& op) {
  if (op.kind() == OpKind::while_loop) return loop(s, op);
  Operands inputs;
  for (const Value input : op.inputs()) inputs.push_back(s.operand(input));
  return branch(s, op, 0, inputs);
}

}  // namespace stoker::tflite
