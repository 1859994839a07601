#pragma once

#include "bindings.h"
#include "stoker/error.h"

namespace stoker::python {

/// Keyword arguments, on their way into a struct of options.
class Settings {
 public:
  explicit Settings(nb::dict given) : given_(std::move(given)) {}

  /// Leaves the field alone if the argument is absent or None.
  template <class T>
  const Settings& take(const char* name, T& field) const {
    const nb::object value = given_.attr("get")(name);
    if (value.is_none() || nb::try_cast(value, field)) return *this;
    throw Error(ErrorKind::usage, std::string(name) + " cannot be " + nb::repr(value).c_str());
  }

 private:
  nb::dict given_;
};

}  // namespace stoker::python
