#include "ir/match.h"

#include "base/convert.h"
#include "ir/axes.h"

namespace stoker {

Axes varying_axes(const Shape& shape) {
  Axes axes = axis_range(0, static_cast<int>(shape.size()));
  std::erase_if(axes, [&](int axis) { return shape[axis] == 1; });
  return axes;
}

bool keeps_order(const Op& op) {
  if (op.kind() != OpKind::broadcast) return op.kind() == OpKind::reshape;
  return varying_axes(op.input(0).shape()).size() == varying_axes(op.result().shape()).size();
}

Value before_broadcast(Value value) {
  while (const Op* broadcast = value.producer(OpKind::broadcast)) value = broadcast->input(0);
  return value;
}

const Tensor* constant_of(Value value) {
  const Op* op = value.producer(OpKind::constant);
  return op != nullptr ? &op->get<Tensor>() : nullptr;
}

std::optional<double> scalar_of(Value value) {
  const Tensor* tensor = constant_of(before_broadcast(value));
  if (tensor == nullptr || tensor->size() != 1 || is_host_only(tensor->dtype())) return {};
  return to_doubles(*tensor)[0];
}

Shape sizes_in(const Attributes& attributes) {
  if (const auto* sizes = std::get_if<Shape>(&attributes)) return *sizes;
  if (const auto* slice = std::get_if<Slice>(&attributes)) return slice->starts;
  if (const auto* padding = std::get_if<Padding>(&attributes)) return joined(padding->low, padding->high);
  if (const auto* window = std::get_if<Window>(&attributes)) return sizes_in(window->padding);
  const auto* pool = std::get_if<Pool>(&attributes);
  return pool != nullptr ? sizes_in(pool->window.padding) : Shape();
}

std::set<std::string> symbols_in(const Shape& dims) {
  std::set<std::string> symbols;
  for (const Dim& dim : dims) {
    dim.for_each_atom([&](const Dim::Atom& atom) {
      if (atom.kind == Dim::Atom::Kind::symbol) symbols.insert(atom.spelling);
    });
  }
  return symbols;
}

bool depends_on_data(const Shape& dims) {
  return std::ranges::any_of(symbols_in(dims), [](const std::string& symbol) { return depends_on_data(symbol); });
}

std::vector<Region> regions_of(const Attributes& attributes) {
  if (const auto* loop = std::get_if<WhileLoop>(&attributes)) return {loop->body};
  if (const auto* layer = std::get_if<Recurrence>(&attributes)) return {layer->cell};
  const auto* branches = std::get_if<Branches>(&attributes);
  return branches != nullptr ? branches->regions : std::vector<Region>();
}

std::set<std::string> symbols_at(const Op& op) {
  std::set<std::string> symbols = symbols_in(sizes_in(op.attributes()));
  for (const Value result : op.results()) symbols.merge(symbols_in(result.shape()));
  for (const Region& region : regions_of(op.attributes())) {
    for (const Port& input : region->inputs()) symbols.merge(symbols_in(input.value.shape()));
    for (const Op* inner : region->ops()) symbols.merge(symbols_at(*inner));
  }
  return symbols;
}

bool is_free(const Op& op) { return !is_opaque(op.kind()) && (op.inputs().empty() || op.kind() == OpKind::broadcast); }

bool is_harmless(const Op& op) {
  const bool divides = op.kind() >= OpKind::div && op.kind() <= OpKind::pow && is_integer(op.result().dtype()) &&
                       scalar_of(op.input(1)).value_or(0) <= 0;
  return !is_opaque(op.kind()) && op.kind() != OpKind::gather && op.kind() != OpKind::update && !divides;
}

static bool has_effect(const Op& op) {
  if (const auto* call = std::get_if<HostCall>(&op.attributes())) return !call->is_pure;
  return std::ranges::any_of(regions_of(op.attributes()), [](const Region& region) {
    return std::ranges::any_of(region->ops(), [](const Op* inner) { return has_effect(*inner); });
  });
}

bool matters_by_itself(const Op& op) {
  return is_opaque(op.kind()) &&
         (has_effect(op) || std::ranges::any_of(op.results(), [](Value x) { return depends_on_data(x.shape()); }));
}

bool is_heavy(OpKind kind) {
  return kind == OpKind::dot || kind == OpKind::dense || kind == OpKind::conv || kind == OpKind::conv_transpose ||
         kind == OpKind::attention;
}

bool is_pointwise(const Op& conv) {
  const auto& [strides, dilations, padding] = conv.get<Window>();
  const Shape none(strides.size(), 0);
  return product(part(conv.input(1).shape(), 0, -1)) == conv.input(0).dim(-1) &&
         conv.input(1).dim(-2) == conv.input(0).dim(-1) && strides == Extents(strides.size(), 1) &&
         padding.low == none && padding.high == none;
}

bool comes_from_epilogue(Value value) {
  const Op* op = value.producer();
  while (op != nullptr && (is_elementwise(op->kind()) || keeps_order(*op))) op = op->input(0).producer();
  return op != nullptr && is_heavy(op->kind());
}

std::optional<DType> rounds_to(OpKind kind) {
  switch (kind) {
    case OpKind::round_int8: return DType::int8;
    case OpKind::round_uint8: return DType::uint8;
    case OpKind::round_float8: return DType::float8;
    default: return {};
  }
}

}  // namespace stoker
