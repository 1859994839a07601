// Times what happens only once: CUDA's start, loading a model, and the first call with each of some inputs.
// Usage: first_calls MODEL INPUTS.npz...

#include <stoker/session.h>
#include <sys/resource.h>

#include <chrono>
#include <iostream>

namespace {

template <class Action>
auto timed(const std::string& what, Action action) {
  const auto start = std::chrono::steady_clock::now();
  auto result = action();
  std::cout << what << ": "
            << std::chrono::duration<double, std::milli>(std::chrono::steady_clock::now() - start).count() << " ms\n";
  return result;
}

void measure(const std::vector<std::string>& arguments) {
  timed("CUDA's start", stoker::has_gpu);
  const stoker::Session session = timed("loading", [&] { return stoker::Session(stoker::Model(arguments.at(0))); });
  for (std::size_t i = 1; i < arguments.size(); ++i) {
    const stoker::NamedTensors inputs = stoker::read_npz(arguments[i]);
    timed(arguments[i], [&] { return session.run(inputs); });
  }
  const stoker::CacheReport cache = session.segments().at(0).cache;
  rusage usage{};
  getrusage(RUSAGE_SELF, &usage);
  std::cout << cache.keys.size() << " engines on " << session.device_name() << "; compiled "
            << cache.effort.kernels_compiled << ", timed " << cache.effort.kernels_timed << ", packed "
            << cache.effort.weights_packed << "; peak memory " << usage.ru_maxrss * 1024 / 1'000'000 << " MB\n";
}

}  // namespace

int main(int argc, char** argv) {
  try {
    measure({argv + 1, argv + argc});
  } catch (const std::exception& error) {
    std::cerr << error.what() << '\n';
    return 1;
  }
}
