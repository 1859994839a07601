#include "import/tf/node.h"

#include "base/convert.h"
#include "import/tf/numbers.h"

namespace stoker::tf {
namespace {

[[noreturn]] void not_known(std::size_t index) {
  fail(ErrorKind::unsupported,
       "its input {} must be known before the model runs, and depends on the values of its inputs or is too large",
       index);
}

}  // namespace

Value Node::input(std::size_t index) const {
  if (index >= inputs_.size()) fail(ErrorKind::model, "it has {} inputs, and needs more", inputs_.size());
  return inputs_[index];
}

Tensor Node::tensor(std::size_t index) const {
  std::optional<Tensor> known = known_->tensor(input(index));
  if (!known) not_known(index);
  return std::move(*known);
}

Values Node::host(std::string name, Values inputs, const std::vector<Type>& results,
                  std::map<std::string, Tensor> attributes) const {
  HostCall call = host::make_call(std::move(name), std::move(attributes));
  std::vector<Tensor> tensors;
  while (call.is_pure && tensors.size() < inputs.size() && known_->tensor(inputs[tensors.size()]))
    tensors.push_back(*known_->tensor(inputs[tensors.size()]));
  if (!call.is_pure || tensors.size() < inputs.size())
    return b_->opaque(OpKind::host, std::move(call), std::move(inputs), results);
  Values constants;
  for (Tensor& result : call.kernel(tensors)) constants.push_back(b_->constant(std::move(result)));
  return constants;
}

std::string Node::asset(std::size_t index) const {
  const Tensor path = tensor(index);
  if (path.dtype() != DType::string || path.size() != 1) fail(ErrorKind::model, "its input {} is no path", index);
  return read_asset(context_->files, path.values<std::string>()[0]);
}

std::optional<Shape> Node::known_sizes(std::size_t index) const {
  if (std::optional<Shape> known = known_->sizes(input(index))) return known;
  const std::optional<Tensor> known = known_tensor(index);
  return known ? std::optional(to_shape(to_integers(*known))) : std::nullopt;
}

Shape Node::sizes(std::size_t index) const {
  if (std::optional<Shape> known = known_sizes(index)) return std::move(*known);
  Shape elements;
  for (const Number& number : numbers_of(*this, index, *b_)) elements.push_back(size_from(*this, number.value));
  return elements;
}

Extents Node::integers(std::size_t index) const { return to_integers(tensor(index)); }

int64_t Node::integer(std::size_t index) const {
  const Extents values = integers(index);
  if (values.size() != 1) fail(ErrorKind::model, "its input {} is {}, not one number", index, input(index).type());
  return values[0];
}

Axes Node::axes(std::size_t index, int rank) const {
  Axes result;
  for (const int64_t axis : integers(index)) result.push_back(checked_axis(axis, rank));
  return result;
}

int Node::axis(std::size_t index, int rank) const { return checked_axis(integer(index), rank); }

DType Node::dtype_attr(std::string_view key, DType fallback) const {
  const auto* type = def_->find<TypeCode>(key);
  return type != nullptr ? type->dtype() : fallback;
}

int checked_axis(int64_t axis, int rank) {
  if (axis < -rank || axis >= rank) fail(ErrorKind::model, "an array of rank {} has no axis {}", rank, axis);
  return static_cast<int>(axis < 0 ? axis + rank : axis);
}

}  // namespace stoker::tf
