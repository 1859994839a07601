#include "import/tf/item.h"
#include "host/elements.h"

namespace stoker::tf {
namespace {

using Layout = ListForm::Layout;

// Brings the type of the value that holds a list in line with what is known of its elements.
void settle(Form& form) {
  ListForm& list = *form.list;
  if (list.layout == Layout::dense && contains(*list.element, std::optional<Dim>())) list.layout = Layout::packed;
  form.dtype = list.layout == Layout::dense ? list.dtype : DType::string;
  form.dims = joined(PartialDims{form.dims[0]}, list.layout == Layout::dense ? *list.element : PartialDims());
}

}  // namespace

Item blank_list(DType dtype, const Dim& length, std::optional<PartialDims> element, bool grows, Builder& b) {
  return {b.full({DType::string, {length}}, 0), ListForm{Layout::blank, dtype, std::move(element), grows}};
}

Item dense_list(Value rows, bool grows) {
  if (rows.rank() == 0) fail(ErrorKind::model, "a scalar cannot be made a list");
  return {rows,
          ListForm{Layout::dense, rows.dtype(), PartialDims(rows.shape().begin() + 1, rows.shape().end()), grows}};
}

Item relaid(const Item& item, const ListForm& form, const Node& node, Builder& b) {
  const Dim length = item.value.dim(0);
  if (item.list->layout == Layout::blank && form.layout == Layout::dense) {
    const Value zero = b.constant(host::make_blank(form.dtype, {}));
    return {b.broadcast_to(zero, joined(Shape{length}, named_dims(*form.element, node))), form};
  }
  const bool packs = item.list->layout == Layout::dense && form.layout == Layout::packed;
  return {packs ? node.host("pack_rows", {item.value}, {{DType::string, {length}}})[0] : item.value, form};
}

Form::Form(const Item& item, const std::function<bool(const Dim&)>& is_lasting)
    : dtype(item.value.dtype()), dims(item.value.shape().begin(), item.value.shape().end()), list(item.list) {
  const auto forget = [&](PartialDims& sizes) {
    std::ranges::replace_if(
        sizes, [&](const std::optional<Dim>& size) { return size && !is_lasting(*size); }, std::optional<Dim>());
  };
  forget(dims);
  if (list && list->element) forget(*list->element);
  if (list) settle(*this);
}

void Form::include(const Form& other) {
  if (list.has_value() != other.list.has_value())
    fail(ErrorKind::model, "a value is a list at one time, and not at another");
  if (list ? list->dtype != other.list->dtype : dtype != other.dtype)
    fail(ErrorKind::model, "a value changes its dtype");
  if (!list) {
    dims = common_dims(dims, other.dims);
    return;
  }
  dims = common_dims({dims[0]}, {other.dims[0]});
  const bool grows = list->grows || other.list->grows;
  if (list->layout == Layout::blank) {
    list = other.list->layout == Layout::blank ? list : other.list;
  } else if (other.list->layout != Layout::blank) {
    list->layout = std::max(list->layout, other.list->layout);
    list->element = common_dims(*list->element, *other.list->element);
  }
  list->grows = grows;
  settle(*this);
}

Type Form::type(const Node& node) const { return {dtype, named_dims(dims, node)}; }

PartialDims common_dims(PartialDims a, const PartialDims& b) {
  if (a.size() != b.size())
    fail(ErrorKind::unsupported, "a value has the rank {} at one time, and {} at another", a.size(), b.size());
  for (std::size_t axis = 0; axis < a.size(); ++axis) {
    if (a[axis] != b[axis]) a[axis].reset();
  }
  return a;
}

Shape named_dims(const PartialDims& dims, const Node& node) {
  Shape shape;
  for (const std::optional<Dim>& dim : dims) shape.push_back(dim ? *dim : node.fresh_size());
  return shape;
}

}  // namespace stoker::tf
