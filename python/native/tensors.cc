#include <nanobind/ndarray.h>

#include "bindings.h"
#include "stoker/error.h"

namespace stoker::python {
namespace {

using Code = nb::dlpack::dtype_code;

nb::dlpack::dtype dlpack_form(DType dtype) {
  const Code code = dtype == DType::boolean     ? Code::Bool
                    : dtype <= DType::int64     ? Code::Int
                    : dtype <= DType::uint64    ? Code::UInt
                    : dtype == DType::bfloat16  ? Code::Bfloat
                    : dtype >= DType::complex64 ? Code::Complex
                                                : Code::Float;
  return {static_cast<std::uint8_t>(code), static_cast<std::uint8_t>(8 * size_of(dtype)), 1};
}

template <class Matches>
DType find_dtype(Matches matches) {
  for (int i = 0; i <= static_cast<int>(DType::complex128); ++i) {
    if (matches(static_cast<DType>(i))) return static_cast<DType>(i);
  }
  throw Error(ErrorKind::input, "Stoker has no such dtype");
}

Tensor to_strings(const nb::tuple& given) {
  Tensor strings(DType::string, nb::cast<Extents>(given[0]));
  const auto elements = nb::cast<nb::list>(given[1]);
  if (elements.size() != strings.size()) throw Error(ErrorKind::input, "the strings do not fill their shape");
  for (std::size_t i = 0; i < elements.size(); ++i) {
    const auto element = nb::cast<nb::bytes>(elements[i]);
    strings.values<std::string>()[i].assign(element.c_str(), element.size());
  }
  return strings;
}

// As TensorFlow gives them. NumPy's own strings would lose zeros at their ends.
nb::object to_objects(const Tensor& strings) {
  nb::list elements;
  for (const std::string& element : strings.values<std::string>())
    elements.append(nb::bytes(element.data(), element.size()));
  return nb::module_::import_("numpy").attr("array")(elements, "O").attr("reshape")(strings.shape());
}

}  // namespace

DType to_dtype(std::string_view name) {
  return find_dtype([name](DType dtype) { return name_of(dtype) == name; });
}

Tensor to_tensor(nb::handle given) {
  if (nb::isinstance<nb::tuple>(given)) return to_strings(nb::borrow<nb::tuple>(given));
  using Array = nb::ndarray<nb::ro, nb::c_contig>;
  const auto array = std::make_shared<const Array>(nb::cast<Array>(given, false));
  const DType dtype = find_dtype([&](DType x) { return x != DType::string && dlpack_form(x) == array->dtype(); });
  Extents shape(array->shape_ptr(), array->shape_ptr() + array->ndim());
  const bool is_on_gpu =
      array->device_type() == nb::device::cuda::value || array->device_type() == nb::device::cuda_managed::value;
  return is_on_gpu ? Tensor::on_gpu(dtype, std::move(shape), array->data(), array)
                   : Tensor(dtype, std::move(shape), array->data(), array);
}

nb::object to_python(const Tensor& tensor, int gpu) {
  if (tensor.dtype() == DType::string) return to_objects(tensor);
  // NumPy has no bfloat16.
  auto* kept =
      new Tensor(tensor.dtype() == DType::bfloat16 && !tensor.is_on_gpu() ? tensor.cast(DType::float32) : tensor);
  const nb::capsule owner(kept, [](void* owned) noexcept { delete static_cast<Tensor*>(owned); });
  const std::vector<std::size_t> shape(tensor.shape().begin(), tensor.shape().end());
  const nb::dlpack::dtype dtype = dlpack_form(kept->dtype());
  if (!tensor.is_on_gpu())
    return nb::ndarray<nb::numpy>(kept->data(), shape.size(), shape.data(), owner, nullptr, dtype).cast();
  return nb::ndarray<nb::array_api>(kept->data(), shape.size(), shape.data(), owner, nullptr, dtype,
                                    nb::device::cuda::value, gpu)
      .cast();
}

}  // namespace stoker::python
