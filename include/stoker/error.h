#pragma once

#include <cstdint>
#include <stdexcept>
#include <string>

namespace stoker {

enum class ErrorKind : std::uint8_t {
  usage,        ///< The caller asked for something that makes no sense.
  file,         ///< A file is missing, unreadable or damaged.
  model,        ///< The model contradicts itself.
  unsupported,  ///< The model is valid, but Stoker cannot run it.
  input,        ///< The inputs do not fit the model.
  device,       ///< The machine or one of its libraries failed.
  internal,     ///< A fault in Stoker.
};

/// The exception for every failure. The message names the file or node, what was found and what was expected.
class Error : public std::runtime_error {
 public:
  Error(ErrorKind kind, const std::string& message) : std::runtime_error(message), kind_(kind) {}
  ErrorKind kind() const { return kind_; }

 private:
  ErrorKind kind_;
};

}  // namespace stoker
