#include <algorithm>
#include <array>

#include "base/fail.h"
#include "formats/tf_model.h"

namespace stoker::tf {
namespace {

struct TypeFacts {
  std::string_view name;
  std::optional<DType> dtype;
};

// By TensorFlow's number. A reference type is its base type plus 100.
constexpr auto type_facts = std::to_array<TypeFacts>({
    {"invalid"},
    {"float32", DType::float32},
    {"float64", DType::float64},
    {"int32", DType::int32},
    {"uint8", DType::uint8},
    {"int16", DType::int16},
    {"int8", DType::int8},
    {"string", DType::string},
    {"complex64", DType::complex64},
    {"int64", DType::int64},
    {"bool", DType::boolean},
    {"qint8", DType::int8},
    {"quint8", DType::uint8},
    {"qint32", DType::int32},
    {"bfloat16", DType::bfloat16},
    {"qint16", DType::int16},
    {"quint16", DType::uint16},
    {"uint16", DType::uint16},
    {"complex128", DType::complex128},
    {"float16", DType::float16},
    {"resource"},
    {"variant"},
    {"uint32", DType::uint32},
    {"uint64", DType::uint64},
});

TypeFacts facts_of(int code) {
  const int base = code > 100 ? code - 100 : code;
  return base >= 0 && base < type_facts.size() ? type_facts[base] : TypeFacts{"unknown"};
}

}  // namespace

std::optional<DType> TypeCode::find_dtype() const { return facts_of(code).dtype; }

bool TypeCode::is_quantized() const { return facts_of(code).name.starts_with('q'); }

TypeCode TypeCode::of(DType dtype) {
  const auto is_it = [&](const TypeFacts& x) { return x.dtype == dtype && !x.name.starts_with('q'); };
  return {static_cast<int>(std::ranges::find_if(type_facts, is_it) - type_facts.begin())};
}

DType TypeCode::dtype() const {
  if (const std::optional<DType> found = find_dtype()) return *found;
  fail(ErrorKind::unsupported, "the dtype {} (number {}) is not supported", facts_of(code).name, code);
}

}  // namespace stoker::tf
