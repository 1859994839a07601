#include <array>

#include "import/tf/rules.h"

namespace stoker::tf {
namespace {

Value decode(const Node& node, Builder& b) {
  const DType dtype = node.dtype_attr("dtype", DType::uint8);
  const DType stored = dtype == DType::uint8 ? dtype : DType::uint16;
  const bool is_animation = node.op() == "DecodeGif";
  const int64_t channels = is_animation ? 3 : node.int_attr("channels", 0);
  Shape shape{node.fresh_size(), node.fresh_size(), channels == 0 ? node.fresh_size() : channels};
  if (is_animation) shape.insert(shape.begin(), node.fresh_size());
  const Value picture =
      node.host("decode_picture", {node.input(0)}, {{stored, shape}},
                {{"example", make_scalar(stored, 0)},
                 {"channels", host::attribute(channels)},
                 {"is_animation", host::attribute(is_animation)},
                 {"drops_frames", host::attribute(!node.attr("expand_animations", true))},
                 {"ratio", host::attribute(node.int_attr("ratio", 1))},
                 {"is_accurate", host::attribute(node.attr<std::string>("dct_method", "") == "INTEGER_ACCURATE")},
                 {"is_smooth", host::attribute(node.attr("fancy_upscaling", true))},
                 {"accepts_truncated", host::attribute(node.attr("try_recover_truncated", false))}})[0];
  return dtype == stored ? picture : b.div(b.cast(picture, dtype), b.scalar(dtype, 65535));
}

// (images [..., height, width, channels], factor)
Value adjust_contrast(const Node& node, Builder& b) {
  const Value x = b.cast(node.input(0), DType::float32);
  const Value mean = b.reduce_in_place(Reducer::mean, x, {checked_axis(-3, x.rank()), x.rank() - 2});
  return b.cast(b.add(b.mul(b.sub(x, mean), node.input(1)), mean), node.input(0).dtype());
}

using Channels = std::array<Value, 3>;

Channels channels_of(Value x, Builder& b) {
  const int last = checked_axis(-1, x.rank());
  b.assume_equal(x.dim(last), 3);
  return {b.slice_axis(x, last, 0, 1), b.slice_axis(x, last, 1, 1), b.slice_axis(x, last, 2, 1)};
}

Channels hsv_of(Value rgb, Builder& b) {
  const auto [red, green, blue] = channels_of(rgb, b);
  const Value zero = b.like(rgb, 0);
  const Value value = b.max(b.max(red, green), blue);
  const Value range = b.sub(value, b.min(b.min(red, green), blue));
  const auto near = [&](double centre, Value ahead, Value behind) {
    return b.add(b.div(b.sub(ahead, behind), b.mul(range, b.like(rgb, 6))), b.like(rgb, centre));
  };
  Value hue = b.select(b.equal(red, value), near(0, green, blue),
                       b.select(b.equal(green, value), near(1.0 / 3, blue, red), near(2.0 / 3, red, green)));
  hue = b.select(b.greater(range, zero), hue, zero);
  return {b.select(b.less(hue, zero), b.add(hue, b.like(rgb, 1)), hue),
          b.select(b.greater(value, zero), b.div(range, value), zero), value};
}

// How much of each primary a hue has is a trapezoid: red's is lowest in the middle, and the others' highest near it.
Value rgb_of(const Channels& hsv, Builder& b) {
  const auto [hue, saturation, value] = hsv;
  const auto each = [&](const std::vector<double>& numbers) {
    return b.constant(make_tensor(hue.dtype(), {3}, numbers));
  };
  const Value distance = b.unary(OpKind::abs, b.sub(b.mul(hue, b.like(hue, 6)), each({3, 2, 4})));
  const Value one = b.like(hue, 1);
  const Value pure = b.min(b.max(b.add(b.mul(distance, each({1, -1, -1})), each({-1, 2, 2})), b.like(hue, 0)), one);
  return b.mul(b.add(b.sub(one, saturation), b.mul(saturation, pure)), value);
}

Value rgb_to_hsv(const Node& node, Builder& b) {
  const Channels hsv = hsv_of(node.input(0), b);
  return b.concat({hsv.begin(), hsv.end()}, node.input(0).rank() - 1);
}

Value hsv_to_rgb(const Node& node, Builder& b) { return rgb_of(channels_of(node.input(0), b), b); }

// (images, turn). Lifting the pixels by their least channel changes no hue, and lets them be negative.
Value adjust_hue(const Node& node, Builder& b) {
  const Value x = b.cast(node.input(0), DType::float32);
  const Value least = b.reduce_in_place(Reducer::min, x, {checked_axis(-1, x.rank())});
  Channels hsv = hsv_of(b.sub(x, least), b);
  hsv[0] = b.binary(OpKind::floor_mod, b.add(hsv[0], node.input(1)), b.like(x, 1));
  return b.cast(b.add(rgb_of(hsv, b), least), node.input(0).dtype());
}

// (images, factor)
Value adjust_saturation(const Node& node, Builder& b) {
  Channels hsv = hsv_of(b.cast(node.input(0), DType::float32), b);
  hsv[1] = b.min(b.max(b.mul(hsv[1], node.input(1)), b.like(hsv[1], 0)), b.like(hsv[1], 1));
  return b.cast(rgb_of(hsv, b), node.input(0).dtype());
}

constexpr auto rules = std::to_array<Rule>({
    {"AdjustContrastv2", adjust_contrast},
    {"AdjustHue", adjust_hue},
    {"AdjustSaturation", adjust_saturation},

    {"DecodeBmp", decode},
    {"DecodeGif", decode},
    {"DecodeImage", decode},
    {"DecodeJpeg", decode},
    {"DecodePng", decode},
    {"HSVToRGB", hsv_to_rgb},
    {"RGBToHSV", rgb_to_hsv},
});

}  // namespace

std::span<const Rule> picture_rules() { return rules; }

}  // namespace stoker::tf
