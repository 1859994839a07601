#pragma once

#include <string>

namespace stoker::cuda {

/// One of NVIDIA's libraries, opened by name and never closed.
class SharedLibrary {
 public:
  /// Fails with an Error of kind `device`.
  explicit SharedLibrary(std::string name);

  template <class Function>
  Function* find(const char* symbol) const {
    return reinterpret_cast<Function*>(address_of(symbol));
  }

 private:
  void* address_of(const char* symbol) const;

  std::string name_;
  void* handle_;
};

}  // namespace stoker::cuda

// NVIDIA's headers rename many functions by macro, so the name is expanded before it is quoted.
#define STOKER_QUOTED(name) #name
/// Declares a member that holds the function of that name from the member `library`.
// NOLINTNEXTLINE(bugprone-macro-parentheses): the argument is a name that is being declared
#define STOKER_IMPORT(name) decltype(&::name) name = library.find<decltype(::name)>(STOKER_QUOTED(name))
