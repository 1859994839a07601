#include <pthread.h>

#include <array>
#include <atomic>
#include <cstring>
#include <thread>

#include "bindings.h"
#include "stoker/error.h"
#include "stoker/options.h"

namespace stoker::python {
namespace {

std::atomic<std::thread::id> exiting_thread;
std::atomic<int> resuming_threads = 0;

void raise(const char* type, const char* message) {
  const nb::object text =
      nb::steal(PyUnicode_DecodeUTF8(message, static_cast<Py_ssize_t>(std::strlen(message)), "backslashreplace"));
  PyErr_SetObject(nb::module_::import_("stoker.errors").attr(type).ptr(), text.ptr());
}

void translate(const std::exception_ptr& thrown, void* /*payload*/) {
  constexpr std::array types{"UsageError", "FileError",   "ModelError",   "UnsupportedError",
                             "InputError", "DeviceError", "InternalError"};
  try {
    std::rethrow_exception(thrown);
  } catch (const Error& error) {
    raise(types.at(static_cast<std::size_t>(error.kind())), error.what());
  } catch (const Cancelled& cancelled) {
    // Otherwise a signal's handler has raised its own.
    if (PyErr_Occurred() == nullptr) PyErr_SetString(PyExc_TimeoutError, cancelled.what());
  }
}

// Python ends a daemon thread that waits for its lock at exit, by unwinding through frames that cannot be unwound. So
// none starts to wait after this, and those that wait already get their turn.
void before_exit() {
  exiting_thread = std::this_thread::get_id();
  const nb::gil_scoped_release released;
  while (resuming_threads > 0) std::this_thread::yield();
}

void resume(PyThreadState* thread) {
  ++resuming_threads;
  const bool is_too_late = exiting_thread != std::thread::id() && exiting_thread != std::this_thread::get_id();
  if (!is_too_late) PyEval_RestoreThread(thread);
  --resuming_threads;
  if (is_too_late) std::this_thread::sleep_until(std::chrono::steady_clock::time_point::max());
}

}  // namespace

Unlocked::Unlocked() : cancellation_([this] { return is_interrupted(); }), thread_(PyEval_SaveThread()) {}

Unlocked::~Unlocked() { resume(thread_); }

bool Unlocked::is_interrupted() {
  const auto now = std::chrono::steady_clock::now();
  if (now - last_look_ < std::chrono::milliseconds(50)) return false;
  resume(thread_);
  const bool has_raised = PyErr_CheckSignals() != 0;
  thread_ = PyEval_SaveThread();
  last_look_ = std::chrono::steady_clock::now();
  return has_raised;
}

}  // namespace stoker::python

// NOLINTNEXTLINE(performance-unnecessary-value-param): the macro declares the parameter
NB_MODULE(_native, module) {
  using namespace stoker::python;
  nb::set_leak_warnings(false);
  nb::register_exception_translator(translate);
  nb::module_::import_("atexit").attr("register")(nb::cpp_function(before_exit));
  pthread_atfork(nullptr, nullptr, [] { resuming_threads = 0; });
  module.attr("version") = STOKER_VERSION;
  module.def("has_gpu", &stoker::has_gpu, unlocked);
  bind_graphs(module);
  bind_models(module);
  bind_sessions(module);
}
