// Converts a SavedModel, builds engines for batches of 1 to 64, saves them, and runs the saved file.
// Usage: build_and_save SAVED_MODEL FILE.stoker, for a model with the input "image" of 8x8x1, as in digits/.

#include <stoker/session.h>

#include <algorithm>
#include <iostream>

namespace {

stoker::NamedTensors blank_images(std::int64_t batch) {
  stoker::Tensor images(stoker::DType::float32, {batch, 8, 8, 1});
  std::ranges::fill(images.values<float>(), 0.0F);
  return {{"image", images}};
}

void build_and_save(const std::string& source, const std::string& target) {
  stoker::Options options;
  options.precision = stoker::Precision::fp16;
  stoker::convert_and_build(stoker::Model(source), {}, {blank_images(1), blank_images(64)}, options).save(target);

  // The file needs nothing else. A batch within the range reuses the saved engine.
  const stoker::Session session{stoker::Model(target)};
  const stoker::Tensor probabilities = session.run(blank_images(10)).at("probabilities");
  const stoker::CacheReport cache = session.segments().at(0).cache;
  std::cout << probabilities.shape()[0] << " results from " << cache.keys.size() << " engine for batches up to "
            << cache.keys[0][0].largest[0] << '\n';
}

}  // namespace

int main(int argc, char** argv) {
  try {
    if (argc != 3) throw std::runtime_error("usage: build_and_save SAVED_MODEL FILE.stoker");
    build_and_save(argv[1], argv[2]);
  } catch (const std::exception& error) {
    std::cerr << error.what() << '\n';
    return 1;
  }
}
