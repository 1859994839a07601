// Prints the microseconds that a call takes on the host when its tensors are on the GPU and it waits for nothing.
// Usage: queued_calls MODEL, for a batch of 1.

#include <stoker/session.h>

#include <algorithm>
#include <chrono>
#include <iostream>

namespace {

double median_call(const std::string& path) {
  const stoker::Model model(path);
  const stoker::Session session(model, {}, {{stoker::Device::Kind::cuda}});
  stoker::NamedTensors inputs;
  stoker::NamedTensors outputs;
  for (auto [name, dtype, shape] : model.summary().inputs) {
    std::ranges::replace(shape.value(), -1, 1);
    inputs[name] = session.gpu_tensor(dtype.value(), *shape);
  }
  for (const auto& [name, dtype, shape] : session.output_specs(inputs))
    outputs[name] = session.gpu_tensor(*dtype, *shape);
  std::vector<double> samples;
  for (int round = 0; round < 100; ++round) {
    constexpr int queued = 20;
    session.run(inputs, outputs);  // It waits, so that the queue never fills.
    const auto start = std::chrono::steady_clock::now();
    for (int i = 0; i < queued; ++i) session.run(inputs, outputs, stoker::CudaStream{});
    samples.push_back(std::chrono::duration<double, std::micro>(std::chrono::steady_clock::now() - start).count() /
                      queued);
  }
  session.run(inputs, outputs);
  std::ranges::sort(samples);
  return samples[samples.size() / 2];
}

}  // namespace

int main(int argc, char** argv) {
  try {
    std::cout << median_call(argc > 1 ? argv[1] : "") << '\n';
  } catch (const std::exception& error) {
    std::cerr << error.what() << '\n';
    return 1;
  }
}
