#include "formats/npy.h"

#include <algorithm>
#include <array>
#include <charconv>
#include <cstring>

#include "base/convert.h"
#include "base/limits.h"
#include "base/strided.h"

namespace stoker {
namespace {

constexpr std::string_view magic = "\x93NUMPY";

struct Code {
  std::string_view letters;
  DType dtype;
};

constexpr auto codes = std::to_array<Code>({{"b1", DType::boolean},
                                            {"i1", DType::int8},
                                            {"i2", DType::int16},
                                            {"i4", DType::int32},
                                            {"i8", DType::int64},
                                            {"u1", DType::uint8},
                                            {"u2", DType::uint16},
                                            {"u4", DType::uint32},
                                            {"u8", DType::uint64},
                                            {"f2", DType::float16},
                                            {"f4", DType::float32},
                                            {"f8", DType::float64},
                                            {"c8", DType::complex64},
                                            {"c16", DType::complex128}});

struct Header {
  std::string descr;
  bool fortran_order = false;
  Extents shape;
};

// What follows `'key':` in the header, which is a Python dictionary.
std::string_view field(std::string_view header, std::string_view key) {
  const std::size_t start = header.find_first_not_of(' ', header.find(':', header.find(key)) + 1);
  if (header.find(key) == std::string_view::npos || start == std::string_view::npos) {
    fail(ErrorKind::file, "its header has no {}", key);
  }
  return header.substr(start);
}

int64_t number_at(std::string_view digits) {
  int64_t number = -1;
  std::from_chars(digits.data(), digits.data() + digits.size(), number);
  if (number < 0) fail(ErrorKind::file, "its header is damaged");
  return number;
}

Header take_header(std::string_view& bytes) {
  if (!bytes.starts_with(magic) || bytes.size() < 12) fail(ErrorKind::file, "it is not a .npy array");
  const std::size_t length_size = bytes[magic.size()] == 1 ? 2 : 4;
  std::uint32_t length = 0;
  std::memcpy(&length, bytes.data() + 8, length_size);
  const std::string_view dictionary = bytes.substr(8 + length_size, length);
  bytes.remove_prefix(8 + length_size + dictionary.size());

  const std::string_view descr = field(dictionary, "descr");
  if (descr.starts_with('[')) fail(ErrorKind::file, "it is an array of records; save each field as its own array");
  Header header{std::string(descr.substr(1, descr.find(descr[0], 1) - 1)),
                field(dictionary, "fortran_order").starts_with("True")};
  std::string_view tuple = field(dictionary, "shape");
  tuple = tuple.substr(0, tuple.find(')'));
  for (std::size_t at = tuple.find_first_not_of("( "); at < tuple.size();
       at = tuple.find_first_not_of(", ", tuple.find(',', at))) {
    header.shape.push_back(number_at(tuple.substr(at)));
  }
  return header;
}

std::string to_utf8(std::string_view code_points) {
  std::string utf8;
  for (std::size_t at = 0; at + 4 <= code_points.size(); at += 4) {
    std::uint32_t point = 0;
    std::memcpy(&point, code_points.data() + at, 4);
    const int followers = int{point >= 0x80} + int{point >= 0x800} + int{point >= 0x10000};
    utf8 += static_cast<char>((followers == 0 ? 0 : 0xFF80U >> followers) | (point >> (6 * followers)));
    for (int i = followers; i-- > 0;) utf8 += static_cast<char>(0x80U | ((point >> (6 * i)) & 0x3FU));
  }
  return utf8;
}

Tensor decode_elements(const Header& header, std::string_view bytes) {
  const std::string_view letters = std::string_view(header.descr).substr(std::min<std::size_t>(1, header.descr.size()));
  if (letters.starts_with('O')) fail(ErrorKind::file, "it holds Python objects, which are never unpickled");
  const bool wide = letters.starts_with('U');
  const bool strings = wide || letters.starts_with('S');
  const auto* const code = std::ranges::find(codes, letters, &Code::letters);
  if (!strings && code == codes.end()) fail(ErrorKind::unsupported, "its dtype {} is not supported", header.descr);

  const std::size_t item = std::min(number_at(letters.substr(1)), limits::most_elements) * (wide ? 4 : 1);
  const int64_t count = element_count(header.shape);
  if (item > 0 && bytes.size() / item < count) fail(ErrorKind::file, "it is cut short at {} bytes", bytes.size());
  std::string swapped;
  if (header.descr[0] == '>' && !letters.starts_with('S')) {
    const auto unit = static_cast<std::ptrdiff_t>(wide ? 4 : letters.starts_with('c') ? item / 2 : item);
    swapped = bytes.substr(0, count * item);
    for (auto at = swapped.begin(); at != swapped.end(); at += unit) std::reverse(at, at + unit);
    bytes = swapped;
  }
  if (item == 0) return limits::unstored_tensor(DType::string, header.shape);
  Tensor tensor(strings ? DType::string : code->dtype, header.shape);
  if (!strings) bytes.copy(static_cast<char*>(tensor.data()), tensor.byte_size());
  for (int64_t i = 0; strings && i < count; ++i) {
    std::string& element = tensor.values<std::string>()[i];
    element = wide ? to_utf8(bytes.substr(i * item, item)) : bytes.substr(i * item, item);
    element.erase(element.find_last_not_of('\0') + 1);
  }
  return well_formed(tensor);
}

}  // namespace

Tensor decode_npy(std::string_view bytes) {
  const Header header = take_header(bytes);
  Tensor tensor = decode_elements(header, bytes);
  if (!header.fortran_order) return tensor;
  Extents strides = dense_strides({header.shape.rbegin(), header.shape.rend()});
  std::ranges::reverse(strides);
  return gather_strided(header.shape, tensor, {0, strides});
}

std::string encode_npy(const Tensor& tensor) {
  if (tensor.is_on_gpu()) fail(ErrorKind::usage, "a tensor on the GPU cannot be written to a file");
  if (tensor.dtype() == DType::bfloat16) return encode_npy(tensor.cast(DType::float32));
  std::string descr;
  std::string elements;
  if (tensor.dtype() == DType::string) {
    std::size_t width = 1;
    for (const std::string& element : tensor.values<std::string>()) width = std::max(width, element.size());
    for (const std::string& element : tensor.values<std::string>()) {
      elements.append(element).append(width - element.size(), '\0');
    }
    descr = text("|S{}", width);
  } else {
    elements.assign(static_cast<const char*>(tensor.data()), tensor.byte_size());
    descr = text("<{}", std::ranges::find(codes, tensor.dtype(), &Code::dtype)->letters);
  }
  std::string dictionary = text("{{'descr': '{}', 'fortran_order': False, 'shape': ({}{}), }}", descr,
                                join(tensor.shape()), tensor.rank() == 1 ? "," : "");
  dictionary.append(63 - (10 + dictionary.size()) % 64, ' ').push_back('\n');
  const std::string version_and_length{1, 0, static_cast<char>(dictionary.size()),
                                       static_cast<char>(dictionary.size() >> 8)};
  return std::string(magic) + version_and_length + dictionary + elements;
}

}  // namespace stoker
