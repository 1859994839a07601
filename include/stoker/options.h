#pragma once

#include <functional>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "stoker/tensor.h"

namespace stoker {

struct Device {
  enum class Kind : std::uint8_t {
    automatic,  ///< The GPU if there is one, else the CPU.
    cpu,
    cuda,
    reference,  ///< The plain evaluator on the unoptimized graph: slow, and the measure of the others.
  };
  Kind kind = Kind::automatic;
  int ordinal = 0;  ///< Which GPU.
};

/// Whether there is a GPU that Stoker can use.
bool has_gpu();

/// The arithmetic of convolutions and matrix products. Inputs and outputs always keep the model's dtypes, and sums and
/// normalizations are never narrowed. A device uses a form only where it is faster there.
enum class Precision : std::uint8_t {
  fp32,
  tf32,  ///< Factors are rounded to 10 bits of mantissa.
  fp16,  ///< Factors, and what flows between layers, are stored as float16.
  bf16,  ///< The same in bfloat16.
  fp8,   ///< Products with weights multiply E4M3, and the rest is as in fp16. It needs samples or ranges.
  int8,  ///< The same with integers, in which values also stay between layers.
};

std::string_view name_of(Precision precision);

/// How much of the largest magnitudes in the samples a range holds.
enum class Calibration : std::uint8_t {
  min_max,     ///< All.
  percentile,  ///< All but the largest hundred-thousandth.
  entropy,     ///< As much as makes the rounded values' distribution most like the original.
};

/// What a layer's input holds.
struct InputRange {
  bool is_signed = true;
  std::vector<float> magnitudes;  ///< The largest of each channel, or one for all.
  /// Each channel's mean and standard deviation, if they are known. They make the rounding of weights cost less.
  std::vector<float> means;
  std::vector<float> deviations;
  /// How many values of each channel were seen. The fewer, the more room is left beyond them. At 0, none is.
  std::int64_t count = 0;

  bool operator==(const InputRange&) const = default;
};

/// By the name of the layer's node. A layer without a range stays in floating point.
using Ranges = std::map<std::string, InputRange>;

/// How sample inputs become profiles. Each profile gets an engine.
enum class ProfileStrategy : std::uint8_t {
  range,              ///< One, from the smallest sample to the largest, tuned for the largest.
  optimal,            ///< One for exactly each sample.
  range_and_optimal,  ///< Both. A call prefers an exact one.
  implicit_batch,     ///< One for each sample, and any smaller batch.
};

/// The shapes that one input may have.
struct ShapeRange {
  Extents smallest;
  Extents tuned;
  Extents largest;

  bool operator==(const ShapeRange&) const = default;
};

/// The shapes that one engine serves, by input. An input whose sizes follow from the others' may be left out.
using ShapeProfile = std::map<std::string, ShapeRange>;

/// What is optional here defaults to what a .stoker file was built with, or else to the value that is given.
struct Options {
  Device device;
  std::optional<Precision> precision;  ///< fp32
  int threads = 0;                     ///< 0 for the cores that the process may use.

  Calibration calibration = Calibration::min_max;
  /// By signature, as `Session::ranges` gave them. They take the place of calibration.
  std::map<std::string, Ranges> ranges;
  /// The relative error against float32 that a build with samples keeps each output within. Each precision has a
  /// default.
  std::optional<double> max_error;

  /// The most GPU memory, in bytes, that an algorithm may use as scratch: 64 MiB.
  std::optional<std::int64_t> workspace_limit;
  /// A GPU segment of fewer ops runs on the CPU, unless it is the whole graph: 3.
  std::optional<int> minimum_segment_size;
  /// TensorFlow's op types, such as "Softmax", or names of nodes. What these compute stays off the GPU.
  std::vector<std::string> keep_off_gpu;

  /// How many engines a segment keeps. There is always room for all that were built from profiles.
  int cache_size = 8;
  ProfileStrategy profile_strategy = ProfileStrategy::range;
  /// When false, a shape outside every profile runs on the CPU in place of getting an engine.
  bool build_at_run_time = true;

  /// Receives what a caller should know but need not stop for, each thing once. By default it goes to standard error.
  std::function<void(const std::string&)> notify;
};

}  // namespace stoker
