#include "cuda/host/shared_library.h"

#include <dlfcn.h>

#include "base/fail.h"

namespace stoker::cuda {

SharedLibrary::SharedLibrary(std::string name)
    : name_(std::move(name)), handle_(dlopen(name_.c_str(), RTLD_LAZY | RTLD_LOCAL)) {
  if (handle_ == nullptr) fail(ErrorKind::device, "{}", dlerror());
}

void* SharedLibrary::address_of(const char* symbol) const {
  void* address = dlsym(handle_, symbol);
  if (address == nullptr) fail(ErrorKind::device, "{} is too old: it lacks {}", name_, symbol);
  return address;
}

}  // namespace stoker::cuda
