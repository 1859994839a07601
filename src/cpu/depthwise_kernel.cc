#include "cpu/depthwise_kernel.h"

#include <algorithm>

#include "base/rounding.h"
#include "base/vector_targets.h"
#define HWY_TARGET_INCLUDE "cpu/depthwise_kernel.cc"
#include <hwy/foreach_target.h>
// Highway compiles what follows once for each instruction set.
#include "cpu/vector_ops-inl.h"

HWY_BEFORE_NAMESPACE();
namespace stoker::cpu::HWY_NAMESPACE {

constexpr int64_t lanes = HWY_LANES(float);

// Where it is 0, the line says. Otherwise the taps unroll, and neighbouring pixels share their loads.
struct Form {
  int taps;
  int stride;
};

#define EACH(i, count) HWY_UNROLL(8) for (int64_t i = 0; (i) < (count); ++(i))  // NOLINT(bugprone-macro-parentheses)
#define EACH_SUM EACH(p, pixels) EACH(v, vectors)

template <Form form, int pixels, int vectors, bool whole>
HWY_INLINE void convolve_tile(const DepthwiseLine& line, int64_t x, int64_t channel) {
  const int64_t channels = line.channels;
  const int64_t start = x * line.stride - line.padding;
  const auto is_inside = [width = static_cast<std::uint64_t>(line.input_width)](std::uint64_t at) {
    return at < width;
  };
  const auto load = [count = channels - channel](const float* from)
                        HWY_ATTR { return whole ? hn::LoadU(Floats(), from) : hn::LoadN(Floats(), from, count); };
  Vector sums[pixels][vectors];
  EACH_SUM sums[p][v] = line.bias != nullptr ? load(line.bias + channel + v * lanes) : splat(0);
  for (const auto& [image, filter] : line.sources) {
    if constexpr (form.taps > 0) {
      Vector weights[form.taps][vectors];
      EACH(t, form.taps) EACH(v, vectors) weights[t][v] = load(filter + t * channels + channel + v * lanes);
      const float* pixel = image + start * channels + channel;
      HWY_UNROLL(32) for (int64_t i = 0; i < (pixels - 1) * form.stride + form.taps; ++i, pixel += channels) {
        if (!is_inside(start + i)) continue;
        EACH(v, vectors) {
          const Vector input = load(pixel + v * lanes);
          EACH(p, pixels) {
            const int64_t t = i - p * form.stride;
            if (t >= 0 && t < form.taps) sums[p][v] = hn::MulAdd(input, weights[t][v], sums[p][v]);
          }
        }
      }
    } else {
      for (int64_t t = 0; t < line.taps; ++t) {
        EACH_SUM {
          const int64_t at = start + p * line.stride + t * line.dilation;
          if (!is_inside(at)) continue;
          sums[p][v] = hn::MulAdd(load(image + at * channels + channel + v * lanes),
                                  load(filter + t * channels + channel + v * lanes), sums[p][v]);
        }
      }
    }
  }
  if (line.addend != nullptr)
    EACH_SUM sums[p][v] = hn::Add(sums[p][v], load(line.addend + (x + p) * line.addend_stride + channel + v * lanes));
  if (line.clamps) EACH_SUM sums[p][v] = clamp(sums[p][v], splat(line.lowest), splat(line.highest));
  float* const result = line.result + x * channels + channel;
  EACH_SUM {
    float* to = result + p * channels + v * lanes;
    whole ? hn::StoreU(sums[p][v], Floats(), to) : hn::StoreN(sums[p][v], Floats(), to, channels - channel);
  }
}

#undef EACH
#undef EACH_SUM

template <Form form, int pixels, int vectors>
HWY_NOINLINE void convolve_channels(const DepthwiseLine& line, int64_t x, int64_t channel) {
  for (; channel + vectors * lanes <= line.channels; channel += vectors * lanes)
    convolve_tile<form, pixels, vectors, true>(line, x, channel);
  if (channel == line.channels) return;
  if constexpr (vectors > 1) {
    convolve_channels<form, pixels, vectors / 2>(line, x, channel);
  } else {
    convolve_tile<form, pixels, 1, false>(line, x, channel);
  }
}

// The last group of pixels overlaps the one before.
template <Form form, int pixels, int vectors>
void convolve_groups(const DepthwiseLine& line) {
  for (int64_t x = 0; x < line.width; x += pixels)
    convolve_channels<form, pixels, vectors>(line, std::min(x, line.width - pixels), 0);
}

template <Form form>
void convolve_by_form(const DepthwiseLine& line) {
  // Most networks' images are multiples of 7 wide. The sums and the weights must fit in the registers.
  constexpr int vectors = lanes == 16 ? 2 : 1;
  if (line.width >= 7 && round_up(line.width, 7) <= round_up(line.width, 4) + line.width / 8)
    return convolve_groups<form, 7, vectors>(line);
  if (line.width >= 4) return convolve_groups<form, 4, form.taps <= 3 ? 2 : vectors>(line);
  convolve_groups<Form{}, 1, 8>(line);
}

void convolve_any_line(const DepthwiseLine& line) {
  const auto is = [&](int taps, int stride) {
    return line.taps == taps && line.stride == stride && line.dilation == 1;
  };
  if (is(3, 1)) return convolve_by_form<Form{3, 1}>(line);
  if (is(3, 2)) return convolve_by_form<Form{3, 2}>(line);
  if (is(5, 1)) return convolve_by_form<Form{5, 1}>(line);
  if (is(5, 2)) return convolve_by_form<Form{5, 2}>(line);
  if (is(7, 1)) return convolve_by_form<Form{7, 1}>(line);
  convolve_by_form<Form{}>(line);
}

}  // namespace stoker::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace stoker::cpu {

HWY_EXPORT(convolve_any_line);

void convolve_line(const DepthwiseLine& line) { HWY_DYNAMIC_DISPATCH(convolve_any_line)(line); }

}  // namespace stoker::cpu
#endif
