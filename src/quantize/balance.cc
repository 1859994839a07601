#include "quantize/balance.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <numeric>

namespace stoker::quantize {
namespace {

using Numbers = std::vector<double>;

// The weights' error is judged on a few columns, evenly spaced.
constexpr int64_t sampled_columns = 32;

struct Channel {
  double magnitude = 0;
  double deviation = 0;
  double norm = 0;                              // of its weights
  std::array<double, sampled_columns> peaks{};  // its largest weight in each sampled column
};

std::vector<Channel> channels_of(const Tensor& weights, const InputRange& range) {
  const int64_t columns = weights.shape().back();
  std::vector<Channel> channels(weights.shape().end()[-2]);
  for (int64_t row = 0; row * columns < weights.size(); ++row) {
    Channel& channel = channels[row % channels.size()];
    const std::span<const float> own = weights.values<float>().subspan(row * columns, columns);
    for (const double x : own) channel.norm += x * x;
    for (int64_t j = 0; j < sampled_columns; ++j)
      channel.peaks[j] = std::max<double>(channel.peaks[j], std::abs(own[j * columns / sampled_columns]));
  }
  for (std::size_t i = 0; i < channels.size(); ++i) {
    channels[i].norm = std::sqrt(channels[i].norm);
    channels[i].magnitude = range.magnitudes[i % range.magnitudes.size()];
    channels[i].deviation = range.deviations.empty() ? channels[i].magnitude / 4 : range.deviations[i];
  }
  return channels;
}

// Other data goes beyond the samples: the more so the fewer values they gave, and most of all in a channel that they
// hardly woke. Such a channel gets room in proportion to the rounding error that the others make anyway.
Numbers needed_ranges(const std::vector<Channel>& channels, int64_t count) {
  const double doubt = count > 0 ? std::min(100 / std::sqrt(count), 8.0) : 0;
  const double headroom = 1 + doubt / 4;
  const double widest = headroom * std::ranges::max_element(channels, {}, &Channel::magnitude)->magnitude;
  double squares = 0;
  for (const Channel& x : channels) squares += std::pow(x.magnitude * x.norm, 2);
  const double usual = std::sqrt(squares / static_cast<double>(channels.size()));
  Numbers ranges;
  for (const Channel& x : channels)
    ranges.push_back(
        std::hypot(headroom * x.magnitude, x.norm > 0 ? std::min(doubt * usual / x.norm, widest) : widest));
  return ranges;
}

// In proportion to the squared error of the layer's result. The weights' errors meet only how the inputs vary, since
// the bias makes up for their means. They count more, as they are the same at every position and do not average out.
double error_with(const Numbers& ranges, const std::vector<Channel>& channels, double weights_per_channel,
                  bool is_signed) {
  constexpr double emphasis = 4;
  double of_inputs = 0;
  double variance = 0;
  std::array<double, sampled_columns> steps{};
  for (std::size_t i = 0; i < ranges.size(); ++i) {
    const Channel& x = channels[i];
    of_inputs += std::pow(ranges[i] * x.norm / (is_signed ? 127 : 255), 2);
    variance += ranges[i] > 0 ? std::pow(x.deviation / ranges[i], 2) : 0;
    for (int64_t j = 0; j < sampled_columns; ++j) steps[j] = std::max(steps[j], x.peaks[j] * ranges[i] / 127);
  }
  const double squared_step = std::inner_product(steps.begin(), steps.end(), steps.begin(), 0.0) / sampled_columns;
  return of_inputs + emphasis * variance * squared_step * weights_per_channel;
}

}  // namespace

// Where the largest weights are given, each best range is one factor times the root of its deviation over its norm. So
// only that factor is searched.
Balance balance(const Tensor& weights, const InputRange& range) {
  constexpr int factors = 12;
  const std::vector<Channel> channels = channels_of(weights, range);
  const double widest = 16 * std::ranges::max(range.magnitudes);
  const auto error_of = [&](const Numbers& ranges) {
    return error_with(ranges, channels, static_cast<double>(weights.size()) / static_cast<double>(channels.size()),
                      range.is_signed);
  };
  const Numbers needed = needed_ranges(channels, range.count);
  double strongest = 0;
  double liveliest = 0;
  for (std::size_t i = 0; i < channels.size(); ++i) {
    strongest = std::max(strongest, needed[i] * channels[i].norm);
    liveliest = std::max(liveliest, channels[i].deviation * channels[i].norm);
  }
  std::vector<Numbers> candidates{needed};
  for (int step = 0; step < factors && liveliest > 0; ++step) {
    const double factor = strongest / std::sqrt(liveliest) * std::exp2(1 - step / 2.0);
    Numbers& ranges = candidates.emplace_back(needed);
    for (std::size_t i = 0; i < channels.size(); ++i) {
      const Channel& x = channels[i];
      if (x.norm > 0) ranges[i] = std::max(ranges[i], std::min(factor * std::sqrt(x.deviation / x.norm), widest));
    }
  }
  return {needed, std::ranges::min(candidates, {}, error_of)};
}

}  // namespace stoker::quantize
