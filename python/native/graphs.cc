// Python names ops and values by their ids, so nothing that it holds can dangle.

#include <nanobind/stl/set.h>
#include <nanobind/stl/tuple.h>

#include "settings.h"
#include "stoker/graph/edit.h"
#include "stoker/graph/print.h"
#include "stoker/graph/rewrite.h"
#include "stoker/graph/verify.h"

namespace stoker::python {
namespace {

using Ids = std::vector<int>;

Value value_at(const Graph& graph, int id) {
  if (const Value value = graph.find_value(id)) return value;
  throw Error(ErrorKind::usage, "the value " + std::to_string(id) + " has been erased");
}

Op& op_at(const Graph& graph, int id) {
  if (Op* op = graph.find_op(id)) return *op;
  throw Error(ErrorKind::usage, "the op " + std::to_string(id) + " has been erased");
}

Ids ids_of(const Values& values) {
  Ids ids;
  for (const Value value : values) ids.push_back(value.id());
  return ids;
}

Ids ids_of(std::span<Op* const> ops) {
  Ids ids;
  for (const Op* op : ops) ids.push_back(op->id());
  return ids;
}

std::vector<std::pair<std::string, int>> ids_of(const std::vector<Port>& ports) {
  std::vector<std::pair<std::string, int>> ids;
  for (const auto& [name, value] : ports) ids.emplace_back(name, value.id());
  return ids;
}

Reducer reducer_of(const std::string& name) {
  for (int i = 0; i <= static_cast<int>(Reducer::any); ++i) {
    if (name_of(static_cast<Reducer>(i)) == name) return static_cast<Reducer>(i);
  }
  throw Error(ErrorKind::usage, "there is no reducer " + name);
}

// All the keywords that any op takes.
struct Keywords {
  explicit Keywords(const nb::dict& given) {
    Settings(given)
        .take("value", value)
        .take("dtype", dtype)
        .take("shape", shape)
        .take("axis", axis)
        .take("axes", axes)
        .take("reducer", reducer)
        .take("labels", labels)
        .take("starts", starts)
        .take("sizes", sizes)
        .take("strides", window.strides)
        .take("dilations", window.dilations)
        .take("low", window.padding.low)
        .take("high", window.padding.high);
  }

  Tensor value;
  DType dtype = DType::float32;
  Shape shape;
  int axis = 0;
  Axes axes;
  std::string reducer;
  std::tuple<std::string, std::string, std::string> labels;
  Shape starts;
  Extents sizes;
  Window window;
};

// How many operands an op takes, and which keywords it needs.
struct Form {
  std::size_t fewest;
  std::size_t most;
  std::set<std::string> keywords;
};

Form form_of(OpKind kind) {
  switch (kind) {
    case OpKind::constant: return {0, 0, {"value"}};
    case OpKind::cast: return {1, 1, {"dtype"}};
    case OpKind::select: return {3, 3};
    case OpKind::broadcast:
    case OpKind::reshape: return {1, 1, {"shape"}};
    case OpKind::transpose: return {1, 1, {"axes"}};
    case OpKind::slice: return {1, 1, {"starts", "shape", "strides"}};
    case OpKind::pad: return {2, 2, {"low", "high"}};
    case OpKind::concat: return {1, SIZE_MAX, {"axis"}};
    case OpKind::gather: return {2, 2, {"axis"}};
    case OpKind::reduce: return {1, 1, {"reducer", "axes"}};
    case OpKind::dot: return {2, 2, {"labels"}};
    case OpKind::conv: return {2, 3, {"strides", "dilations", "low", "high"}};
    case OpKind::pool: return {1, 1, {"reducer", "sizes", "strides", "dilations", "low", "high"}};
    case OpKind::dense: return {2, 3};
    case OpKind::softmax: return {1, 1, {"axis"}};
    default: break;
  }
  if (!is_elementwise(kind)) throw Error(ErrorKind::usage, "Python cannot add the op " + std::string(name_of(kind)));
  return is_unary(kind) ? Form{1, 1} : Form{2, 2};
}

Value build(Builder& b, OpKind kind, const Values& x, const Keywords& with) {
  const Value third = x.size() > 2 ? x[2] : Value();
  switch (kind) {
    case OpKind::constant: return b.constant(with.value);
    case OpKind::cast: return b.cast(x.at(0), with.dtype);
    case OpKind::select: return b.select(x.at(0), x.at(1), x.at(2));
    case OpKind::broadcast: return b.broadcast_to(x.at(0), with.shape);
    case OpKind::reshape: return b.reshape(x.at(0), with.shape);
    case OpKind::transpose: return b.transpose(x.at(0), with.axes);
    case OpKind::slice: return b.slice(x.at(0), with.starts, with.shape, with.window.strides);
    case OpKind::pad: return b.pad(x.at(0), with.window.padding, x.at(1));
    case OpKind::concat: return b.concat(x, with.axis);
    case OpKind::gather: return b.gather(x.at(0), x.at(1), with.axis);
    case OpKind::reduce: return b.reduce(reducer_of(with.reducer), x.at(0), with.axes);
    case OpKind::dot: return b.dot(x.at(0), x.at(1), std::make_from_tuple<Dot>(with.labels));
    case OpKind::conv: return b.conv(x.at(0), x.at(1), with.window, third);
    case OpKind::pool: return b.pool(x.at(0), {reducer_of(with.reducer), with.sizes, with.window});
    case OpKind::dense: return b.dense(x.at(0), x.at(1), third);
    case OpKind::softmax: return b.softmax(x.at(0), with.axis);
    default: return is_unary(kind) ? b.unary(kind, x[0]) : b.binary(kind, x[0], x[1]);
  }
}

int add_op(Graph& graph, std::optional<int> before, const std::string& name, const Ids& inputs,
           const nb::dict& keywords) {
  const std::optional<OpKind> kind = find_op_kind(name);
  if (!kind) throw Error(ErrorKind::usage, "there is no op " + name);
  const auto [fewest, most, needed] = form_of(*kind);
  if (inputs.size() < fewest || inputs.size() > most)
    throw Error(ErrorKind::usage, "the op " + name + " does not take " + std::to_string(inputs.size()) + " operands");
  const auto given = nb::cast<std::set<std::string>>(nb::set(keywords));
  if (given != needed) {
    const auto show = [](const std::set<std::string>& words) {
      return std::string(nb::repr(nb::list(nb::cast(words))).c_str());
    };
    throw Error(ErrorKind::usage, "the op " + name + " takes the keywords " + show(needed) + ", not " + show(given));
  }
  Values operands;
  for (const int id : inputs) operands.push_back(value_at(graph, id));
  Builder b = before ? Builder(graph, op_at(graph, *before)) : Builder(graph);
  return build(b, *kind, operands, Keywords(keywords)).id();
}

auto describe_op(const Graph& graph, int id) {
  const Op& op = op_at(graph, id);
  return std::tuple(name_of(op.kind()), op.source(), ids_of(op.inputs()), ids_of(op.results()),
                    to_string(op.attributes()));
}

auto describe_value(const Graph& graph, int id) {
  const Value value = value_at(graph, id);
  const Op* constant = value.producer(OpKind::constant);
  return std::tuple(
      value.dtype(), value.shape(), value.producer() != nullptr ? std::optional(value.producer()->id()) : std::nullopt,
      ids_of(value.consumers()), constant != nullptr ? std::optional(constant->get<Tensor>()) : std::nullopt);
}

void bind_sizes(nb::module_& module) {
  nb::class_<Dim>(module, "Dim",
                  "A size that is known only in a call. It adds, multiplies and divides as an integer does.")
      .def(nb::init_implicit<int64_t>())
      .def_static("named", &Dim::symbol)
      .def_prop_ro("value", [](const Dim& dim) { return dim.is_static() ? std::optional(dim.value()) : std::nullopt; })
      .def(
          "__add__", [](const Dim& a, const Dim& b) { return a + b; }, nb::is_operator())
      .def(
          "__radd__", [](const Dim& a, const Dim& b) { return b + a; }, nb::is_operator())
      .def(
          "__sub__", [](const Dim& a, const Dim& b) { return a - b; }, nb::is_operator())
      .def(
          "__rsub__", [](const Dim& a, const Dim& b) { return b - a; }, nb::is_operator())
      .def(
          "__mul__", [](const Dim& a, const Dim& b) { return a * b; }, nb::is_operator())
      .def(
          "__rmul__", [](const Dim& a, const Dim& b) { return b * a; }, nb::is_operator())
      .def(
          "__floordiv__", [](const Dim& a, const Dim& b) { return floor_div(a, b); }, nb::is_operator())
      .def(
          "__eq__", [](const Dim& a, const Dim& b) { return a == b; }, nb::is_operator())
      .def("__hash__", [](const Dim& dim) { return std::hash<std::string>()(dim.to_string()); })
      .def("__repr__", &Dim::to_string);
}

}  // namespace

void bind_graphs(nb::module_& module) {
  using namespace nb::literals;
  bind_sizes(module);
  nb::class_<Graph>(module, "Graph")
      .def(nb::init<>())
      .def("inputs", [](const Graph& graph) { return ids_of(graph.inputs()); })
      .def("outputs", [](const Graph& graph) { return ids_of(graph.outputs()); })
      .def("ops", [](const Graph& graph) { return ids_of(graph.ops()); })
      .def("op", describe_op)
      .def("value", describe_value)
      .def("add_op", add_op, "before"_a.none(), "kind"_a, "inputs"_a, "keywords"_a)
      .def("add_input", [](Graph& graph, const std::string& name, DType dtype,
                           const Shape& shape) { return graph.add_input(name, {dtype, shape}).id(); })
      .def("add_output",
           [](Graph& graph, const std::string& name, int id) { graph.add_output(name, value_at(graph, id)); })
      .def("remove_output", &Graph::remove_output)
      .def("replace_uses",
           [](Graph& graph, int from, int to) { graph.replace_uses(value_at(graph, from), value_at(graph, to)); })
      .def("replace_input",
           [](Graph& graph, int op, int from, int to) {
             graph.replace_input(op_at(graph, op), value_at(graph, from), value_at(graph, to));
           })
      .def("bypass", [](Graph& graph, int op) { bypass_keeping_input(graph, op_at(graph, op)); })
      .def("erase_unused", erase_unused)
      .def("verify", verify)
      .def("optimize",
           [](Graph& graph) {
             verify(graph);
             optimize(graph);
           })
      .def("text", [](const Graph& graph) { return to_string(graph, {.sources = true}); })
      .def("graphviz", to_graphviz);
}

}  // namespace stoker::python
