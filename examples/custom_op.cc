// An op of one's own: the model calls Peaks, which finds the elements above a threshold and which Stoker lacks.
// Usage: custom_op MODEL FILE, where MODEL is peaks.pbtxt and FILE is the .stoker file to write.

#include <stoker/custom_op.h>
#include <stoker/session.h>

#include <array>
#include <iostream>

namespace {

using stoker::DType;
using stoker::Tensor;

std::vector<stoker::Type> peak_types(std::span<const stoker::Type> inputs, const stoker::NodeAttributes& /*unused*/) {
  if (inputs.size() != 1 || inputs[0].dtype != DType::float32)
    throw stoker::Error(stoker::ErrorKind::model, "it takes one array of float32");
  const stoker::Shape some{stoker::CustomOp::sized_by_kernel};
  return {{DType::int64, some}, {DType::float32, some}};
}

std::vector<Tensor> find_peaks(std::span<const Tensor> inputs, const stoker::NodeAttributes& attributes) {
  const std::span<const float> signal = inputs[0].values<float>();
  const float threshold = attributes.at("threshold").values<float>()[0];
  std::vector<std::int64_t> found;
  for (std::int64_t i = 0; i < std::ssize(signal); ++i) {
    if (signal[i] > threshold) found.push_back(i);
  }
  Tensor positions(DType::int64, {std::ssize(found)});
  Tensor heights(DType::float32, {std::ssize(found)});
  for (std::size_t i = 0; i < found.size(); ++i) {
    positions.values<std::int64_t>()[i] = found[i];
    heights.values<float>()[i] = signal[found[i]];
  }
  return {positions, heights};
}

void convert_and_run(const std::string& source, const std::string& target) {
  const std::vector<stoker::CustomOp> ops{{"Peaks", peak_types, find_peaks, {"positions", "heights"}}};
  const stoker::Entry entry{.fetches = {"positions", "energy"}};
  stoker::Session(stoker::Model(source, {}, ops), entry).save(target);

  // The file holds the op's name and attributes, and the kernel is given again.
  const stoker::Session session(stoker::Model(target, {}, ops), entry);
  const std::array signal{0.5F, 3.0F, -1.0F, 2.0F, 1.0F};
  const stoker::NamedTensors results = session.run({{"signal", Tensor(DType::float32, {5}, signal.data())}});
  std::cout << "peaks at";
  for (const std::int64_t position : results.at("positions").values<std::int64_t>()) std::cout << ' ' << position;
  std::cout << " with energy " << results.at("energy").values<float>()[0] << '\n';
}

}  // namespace

int main(int argc, char** argv) {
  if (argc != 3) {
    std::cerr << "usage: custom_op MODEL FILE\n";
    return 2;
  }
  try {
    convert_and_run(argv[1], argv[2]);
  } catch (const std::exception& error) {
    std::cerr << error.what() << '\n';
    return 1;
  }
}
