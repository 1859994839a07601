#pragma once

#include <fmt/base.h>

#include <string>
#include <string_view>

#include "stoker/tensor.h"

namespace stoker {

std::string vtext(fmt::string_view pattern, fmt::format_args arguments);

/// `fmt::format`, without the header that takes most of a small file's compile time.
template <class... Arguments>
std::string text(fmt::format_string<Arguments...> pattern, Arguments&&... arguments) {
  return vtext(pattern.str, fmt::make_format_args(arguments...));
}

template <class Range, class Show>
std::string join(const Range& items, std::string_view separator, Show show) {
  std::string joined;
  std::string_view pending;
  for (const auto& item : items) {
    joined.append(pending).append(show(item));
    pending = separator;
  }
  return joined;
}

template <class Range>
std::string join(const Range& items, std::string_view separator = ", ") {
  return join(items, separator, [](const auto& item) { return text("{}", item); });
}

/// "float32[2,3]"
std::string describe(const Tensor& tensor);

/// Lets `text` print every type of ours that has a `to_string`.
template <class T>
concept Printable = requires(const T& value) { value.to_string().c_str(); };

struct PlainFormatter {
  static constexpr auto parse(fmt::format_parse_context& context) { return context.begin(); }
};

}  // namespace stoker

template <stoker::Printable T>
struct fmt::formatter<T> : stoker::PlainFormatter {
  static auto format(const T& value, fmt::format_context& context) {
    return fmt::format_to(context.out(), "{}", value.to_string());
  }
};

template <>
struct fmt::formatter<stoker::DType> : stoker::PlainFormatter {
  static auto format(stoker::DType dtype, fmt::format_context& context) {
    return fmt::format_to(context.out(), "{}", stoker::name_of(dtype));
  }
};
