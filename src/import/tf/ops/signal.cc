#include <array>
#include <bit>
#include <cmath>
#include <numbers>

#include "import/tf/complex.h"

namespace stoker::tf {
namespace {

// A short transform is a product with constant weights: that is as fast as any other way, and stays on the device.
constexpr int64_t longest_product = 512;

// Zero unless the transform can be made of products.
int64_t fixed_length(Value x, const Dim& length) {
  constexpr int64_t longest = 1 << 20;
  return x.dtype() == DType::float32 && length.is_static() && length.value() <= longest ? length.value() : 0;
}

// exp(-2 pi i row column / length) * weight(row). Quarter turns are exact, so that a part which must vanish does.
Parts roots_of_unity(int64_t rows, int64_t columns, int64_t length, const std::function<double(int64_t)>& weight,
                     Builder& b) {
  const auto matrix = [&](double (*part)(double)) {
    std::vector<double> circle(length);
    for (int i = 0; i < length; ++i) {
      circle[i] = part(-2 * std::numbers::pi * i / static_cast<double>(length));
      if (int64_t{4} * i % length == 0) circle[i] = std::round(circle[i]) + 0.0;
    }
    std::vector<double> values;
    for (int64_t row = 0; row < rows; ++row) {
      const double factor = weight(row);
      for (int64_t column = 0; column < columns; ++column) values.push_back(circle[row * column % length] * factor);
    }
    return b.constant(make_tensor(DType::float32, {rows, columns}, values));
  };
  return {matrix([](double x) { return std::cos(x); }), matrix([](double x) { return std::sin(x); })};
}

Parts roots_of_unity(int64_t rows, int64_t columns, int64_t length, Builder& b) {
  return roots_of_unity(rows, columns, length, [](int64_t) { return 1.0; }, b);
}

// A null imaginary part stays null.
Parts on_each(const Parts& z, const std::function<Value(Value)>& function) {
  return {function(z.real), z.imaginary ? function(z.imaginary) : Value()};
}

Parts by_product(const Parts& z, const Parts& roots, const std::function<Value(Value, Value)>& product, Builder& b) {
  const Parts of_real{product(z.real, roots.real), product(z.real, roots.imaginary)};
  if (!z.imaginary) return of_real;
  return {b.sub(of_real.real, product(z.imaginary, roots.imaginary)),
          b.add(of_real.imaginary, product(z.imaginary, roots.real))};
}

Parts first_bins(const Node& node, const Parts& z, const Dim& count, Builder& b);

// The signal as a matrix of `height` rows: its columns are transformed, each element is turned, and then the rows are.
Parts by_factors(const Node& node, Parts z, int64_t height, int64_t count, Builder& b) {
  const Shape batch = part(z.real.shape(), 0, -1);
  const int64_t length = z.real.dim(-1).value();
  const int64_t width = length / height;
  z = on_each(z, [&](Value x) { return b.reshape(x, {product(batch), height, width}); });
  const auto down_columns = [&](Value x, Value roots) { return b.dot(roots, x, {"kj", "bjc", "bkc"}); };
  z = by_product(z, roots_of_unity(height, height, height, b), down_columns, b);
  const int64_t kept = (count + height - 1) / height;
  z = first_bins(node, times(z, roots_of_unity(height, width, length, b), b), kept, b);
  // The bins now run down the columns.
  Shape places;
  for (int64_t bin = 0; bin < count; ++bin) places.emplace_back(bin % height * kept + bin / height);
  const Value order = b.sizes(DType::int32, {count}, places);
  return on_each(z, [&](Value x) {
    return b.gather(b.reshape(x, joined(batch, {height * kept})), order, static_cast<int>(batch.size()));
  });
}

// Of the transform along the last axis, which is where the next ones work too. The imaginary part may be null.
Parts first_bins(const Node& node, const Parts& z, const Dim& count, Builder& b) {
  constexpr int64_t tallest = 64;
  const int64_t length = fixed_length(z.real, z.real.dim(-1));
  int64_t height = 1;
  for (int64_t factor = 2; factor <= tallest && factor * factor <= length; ++factor) {
    if (length % factor == 0) height = factor;
  }
  const bool is_short = length * (z.imaginary && height > 1 ? 4 : 1) <= longest_product;
  if (length > 0 && is_short) {
    const auto dense = [&](Value x, Value roots) { return b.dense(x, roots); };
    return by_product(z, roots_of_unity(length, count.value(), length, b), dense, b);
  }
  if (height > 1) return by_factors(node, z, height, count.value(), b);
  const Type type{z.real.dtype(), joined(part(z.real.shape(), 0, -1), {count})};
  Values operands{b.size(DType::int64, count), z.real};
  if (z.imaginary) operands.push_back(z.imaginary);
  const Values parts = node.host("fourier", operands, {type, type});
  return {parts[0], parts[1]};
}

Parts forward(const Node& node, const Parts& z, Builder& b) { return first_bins(node, z, z.real.dim(-1), b); }

// Exchanging the parts before and after turns the transform around.
Parts backward(const Node& node, const Parts& z, Builder& b) {
  const Parts exchanged = forward(node, {z.imaginary, z.real}, b);
  const Value length = b.size(z.real.dtype(), z.real.dim(-1));
  return {b.div(exchanged.imaginary, length), b.div(exchanged.real, length)};
}

Dim bin_count(const Dim& length) { return floor_div(length, 2) + min(length, 1); }

// A bin that is its own mirror image is real. Rounding must not give it an imaginary part, whose sign decides a phase.
Parts forward_real(const Node& node, Value x, Builder& b) {
  const Dim count = bin_count(x.dim(-1));
  const Parts z = first_bins(node, {x}, count, b);
  const Value doubled = b.mul(b.iota(DType::int64, {count}, 0), b.size(DType::int64, 2));
  const Value is_real = b.equal(b.binary(OpKind::rem, doubled, b.size(DType::int64, x.dim(-1))), b.like(doubled, 0));
  return {z.real, b.select(is_real, b.like(x, 0), z.imaginary)};
}

// The bins that are left out mirror those that are given.
Value backward_real(const Node& node, const Parts& z, const Dim& length, Builder& b) {
  if (const int64_t count = fixed_length(z.real, length); count > 0 && count <= longest_product) {
    const auto weight = [&](int64_t bin) { return (2 * bin % count == 0 ? 1 : 2) / static_cast<double>(count); };
    const Parts roots = roots_of_unity(bin_count(length).value(), count, count, weight, b);
    return b.add(b.dense(z.real, roots.real), b.dense(z.imaginary, roots.imaginary));
  }
  const Value bins = b.iota(DType::int32, {length}, 0);
  const Value mirrored = b.sub(b.size(DType::int32, length), bins);
  const auto whole = [&](Value part) { return b.gather(part, b.min(bins, mirrored), part.rank() - 1); };
  const Value imaginary = whole(z.imaginary);
  return backward(node, {whole(z.real), b.select(b.less(mirrored, bins), b.neg(imaginary), imaginary)}, b).real;
}

using Transform = Parts (*)(const Node&, const Parts&, Builder&);

Parts along(const Axes& axes, Transform transform, const Node& node, Parts z, Builder& b) {
  for (const int axis : axes) {
    const Axes layout = joined(other_axes({axis}, z.real.rank()), {axis});
    z = transform(node, on_each(z, [&](Value x) { return b.transpose(x, layout); }), b);
    z = on_each(z, [&](Value x) { return b.transpose(x, inverse(layout)); });
  }
  return z;
}

Axes last_axes(const Node& node, int count) {
  const int rank = node.input(0).rank();
  return axis_range(checked_axis(-count, rank), rank);
}

template <Transform transform, int rank>
Value complex_transform(const Node& node, Builder& b) {
  return complex_from(node, along(last_axes(node, rank), transform, node, parts_of(node, node.input(0), b), b), b);
}

Shape lengths_of(const Node& node, int rank) {
  Shape lengths = node.sizes(1);
  if (lengths.size() != rank) fail(ErrorKind::model, "it needs {} lengths, not {}", rank, lengths.size());
  return lengths;
}

// The last axes are cut to `extents`. An empty one counts as zeros.
Value cropped(Value x, const Shape& extents, Builder& b) {
  const Shape shape = joined(part(x.shape(), 0, -static_cast<int>(extents.size())), extents);
  return product(x.shape()) == 0 ? b.full({x.dtype(), shape}, 0) : b.slice(x, Shape(x.rank(), 0), shape);
}

// (x, lengths)
template <int rank>
Value real_transform(const Node& node, Builder& b) {
  const Axes outer = part(last_axes(node, rank), 0, -1);
  const Parts rows = forward_real(node, cropped(node.input(0), lengths_of(node, rank), b), b);
  return complex_from(node, along(outer, forward, node, rows, b), b);
}

template <int rank>
Value inverse_real_transform(const Node& node, Builder& b) {
  const Axes outer = part(last_axes(node, rank), 0, -1);
  const Shape lengths = lengths_of(node, rank);
  const Shape extents = joined(part(lengths, 0, -1), {bin_count(lengths.back())});
  const Parts z = on_each(parts_of(node, node.input(0), b), [&](Value x) { return cropped(x, extents, b); });
  return backward_real(node, along(outer, backward, node, z, b), lengths.back(), b);
}

Values decode_wav(const Node& node, Builder& /*b*/) {
  const int64_t samples = node.int_attr("desired_samples", -1);
  const int64_t channels = node.int_attr("desired_channels", -1);
  const auto size = [&](int64_t desired) { return desired < 0 ? node.fresh_size() : desired; };
  return node.host("decode_wav", {node.input(0)},
                   {{DType::float32, {size(samples), size(channels)}}, {DType::int32, {}}},
                   {{"samples", host::attribute(samples)}, {"channels", host::attribute(channels)}});
}

// From [samples, channels] to [channels, frames, bins].
Value spectrogram(const Node& node, Builder& b) {
  constexpr int64_t most = 1 << 30;
  const Value audio = b.transpose(node.input(0), {1, 0});
  const int64_t width = node.attr<int64_t>("window_size");
  const int64_t stride = node.attr<int64_t>("stride");
  if (width < 2 || width > most || stride < 1 || stride > most)
    fail(ErrorKind::model, "it cannot move a window of {} by {}", width, stride);
  const Shape frames{max(floor_div(audio.dim(1) - width, stride) + 1, 0), width};
  const Value positions =
      b.add(b.mul(b.iota(DType::int32, frames, 0), b.size(DType::int32, stride)), b.iota(DType::int32, frames, 1));
  const auto bins = static_cast<int64_t>(std::bit_ceil(static_cast<std::uint64_t>(width)) / 2 + 1);
  const Value power = node.host("power_spectrum", {b.gather(audio, positions, 1)},
                                {{DType::float32, {audio.dim(0), frames[0], bins}}})[0];
  return node.attr("magnitude_squared", false) ? power : b.unary(OpKind::sqrt, power);
}

// (power [channels, frames, bins], rate): the cosine transform of the logarithms of the mel bands.
Value cepstrum(const Node& node, Builder& b) {
  constexpr int64_t most_bands = 4096;
  const Value power = node.input(0);
  const int64_t bands = node.int_attr("filterbank_channel_count", 40);
  const int64_t count = node.int_attr("dct_coefficient_count", 13);
  if (power.rank() != 3 || count < 1 || count > bands || bands > most_bands)
    fail(ErrorKind::model, "it cannot take {} coefficients from {} bands of {}", count, bands, power.type());
  const Value magnitudes =
      node.host("mel_bands", {power, node.input(1)}, {{DType::float32, {power.dim(0), power.dim(1), bands}}},
                {{"bands", host::attribute(bands)},
                 {"lowest", host::attribute(double{node.attr("lower_frequency_limit", 20.0F)})},
                 {"highest", host::attribute(double{node.attr("upper_frequency_limit", 4000.0F)})}})[0];
  const auto width = static_cast<double>(bands);
  std::vector<double> cosines;
  for (int band = 0; band < bands; ++band) {
    for (int i = 0; i < count; ++i)
      cosines.push_back(std::sqrt(2 / width) * std::cos(std::numbers::pi * i * (band + 0.5) / width));
  }
  return b.dense(b.unary(OpKind::log, b.max(magnitudes, b.like(magnitudes, 1e-12))),
                 b.constant(make_tensor(DType::float32, {bands, count}, cosines)));
}

constexpr auto rules = std::to_array<Rule>({
    {"AudioSpectrogram", spectrogram},
    {"DecodeWav", decode_wav, "audio sample_rate "},
    {"FFT", complex_transform<forward, 1>},
    {"FFT2D", complex_transform<forward, 2>},
    {"FFT3D", complex_transform<forward, 3>},
    {"IFFT", complex_transform<backward, 1>},
    {"IFFT2D", complex_transform<backward, 2>},
    {"IFFT3D", complex_transform<backward, 3>},
    {"IRFFT", inverse_real_transform<1>},
    {"IRFFT2D", inverse_real_transform<2>},
    {"IRFFT3D", inverse_real_transform<3>},
    {"Mfcc", cepstrum},
    {"RFFT", real_transform<1>},
    {"RFFT2D", real_transform<2>},
    {"RFFT3D", real_transform<3>},
});

}  // namespace

std::span<const Rule> signal_rules() { return rules; }

}  // namespace stoker::tf
