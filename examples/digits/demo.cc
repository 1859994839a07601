// Classifies handwritten digits with the SavedModel in this folder. Usage: digits_demo FOLDER

#include <stoker/session.h>

#include <algorithm>
#include <cstdio>

namespace {

constexpr std::size_t side = 8;
constexpr std::size_t classes = 10;
constexpr std::size_t shown = 5;

void draw(std::span<const std::uint8_t> pixels) {
  constexpr std::string_view shades = "  ..::++**##@@@@@";
  for (std::size_t row = 0; row < side; ++row) {
    for (std::size_t digit = 0; digit < shown; ++digit) {
      for (const std::uint8_t ink : pixels.subspan((digit * side + row) * side, side))
        std::printf("%c%c", shades[ink], shades[ink]);
    }
    std::puts("");
  }
}

void classify(const std::string& folder) {
  const stoker::NamedTensors samples = stoker::read_npz(folder + "/samples.npz");
  const stoker::Tensor images = samples.at("image").cast(stoker::DType::float32);

  const stoker::Session session{stoker::Model(folder + "/saved_model")};
  const stoker::Tensor probabilities = session.run({{"image", images}}).at("probabilities");

  draw(samples.at("image").values<std::uint8_t>());
  const auto labels = samples.at("label").values<std::uint8_t>();
  int right = 0;
  for (std::size_t i = 0; i < labels.size(); ++i) {
    const auto row = probabilities.values<float>().subspan(i * classes, classes);
    const auto best = std::ranges::max_element(row);
    right += best - row.begin() == labels[i] ? 1 : 0;
    if (i < shown) std::printf("   %td (%3.0f%%)     ", best - row.begin(), *best * 100);
  }
  std::printf("\n\n%d of %zu held-out digits are right.\n", right, labels.size());

  const stoker::Tensor first(images.dtype(), {1, side, side, 1}, images.data());
  std::printf("On %s: %.3f ms for one digit, %.3f ms for all.\n", session.device_name().c_str(),
              session.benchmark({{"image", first}}, 0.2).ms_with_copies,
              session.benchmark({{"image", images}}, 0.2).ms_with_copies);
}

}  // namespace

int main(int argc, char** argv) {
  try {
    classify(argc > 1 ? argv[1] : ".");
  } catch (const std::exception& error) {
    std::fprintf(stderr, "%s\n", error.what());
    return 1;
  }
}
