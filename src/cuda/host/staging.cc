#include "cuda/host/staging.h"

#include <cstring>

#include "base/vector_targets.h"
#define HWY_TARGET_INCLUDE "cuda/host/staging.cc"
#include <hwy/foreach_target.h>
// Highway compiles what follows once for each instruction set.
#include <hwy/cache_control.h>
#include <hwy/highway.h>

HWY_BEFORE_NAMESPACE();
namespace stoker::cuda::HWY_NAMESPACE {

namespace hn = hwy::HWY_NAMESPACE;

// Calls `stage(at)` for each vector of the source's whole stretches, and returns where they end. The processor fetches
// ahead only within a page, so a few are read side by side.
template <class Source, class Stage>
HWY_INLINE std::int64_t each_vector(std::int64_t count, std::int64_t lanes, Stage stage) {
  constexpr std::int64_t lines = 128 / sizeof(Source);
  constexpr std::int64_t page = 4096 / sizeof(Source);
  constexpr std::int64_t stretch = 4 * page;
  std::int64_t start = 0;
  for (; start + stretch <= count; start += stretch) {
    for (std::int64_t column = 0; column < page; column += lines) {
      for (std::int64_t at = start + column; at < start + stretch; at += page) {
        for (std::int64_t i = 0; i < lines; i += lanes) stage(at + i);
      }
    }
  }
  hwy::FlushStream();
  return start;
}

void copy(std::uint8_t* target, const std::uint8_t* source, std::int64_t count) {
  const hn::CappedTag<std::uint8_t, 32> bytes;
  const auto lanes = static_cast<std::int64_t>(hn::Lanes(bytes));
  const std::int64_t done = each_vector<std::uint8_t>(
      count, lanes, [&](std::int64_t at) HWY_ATTR { hn::Stream(hn::LoadU(bytes, source + at), bytes, target + at); });
  std::memcpy(target + done, source + done, count - done);
}

template <class Narrow>
void round_to(std::uint16_t* target, const Rounding& rounding, const float* source, std::int64_t start,
              std::int64_t count) {
  constexpr int most_lanes = 8;
  const hn::CappedTag<float, most_lanes> floats;
  const hn::Rebind<std::uint16_t, decltype(floats)> half;
  const hn::Twice<decltype(half)> whole;
  const auto lanes = static_cast<std::int64_t>(hn::Lanes(floats));
  std::array<float, Rounding::period + most_lanes> centres{};
  std::array<float, Rounding::period + most_lanes> scales{};
  for (std::size_t i = 0; i < centres.size(); ++i) {
    centres[i] = rounding.centres[(start + i) % Rounding::period];
    scales[i] = rounding.scales[(start + i) % Rounding::period];
  }
  const auto rounded = [&](auto x, std::size_t at) HWY_ATTR {
    const std::size_t turn = at % Rounding::period;
    x = hn::Mul(hn::Sub(x, hn::LoadU(floats, &centres[turn])), hn::LoadU(floats, &scales[turn]));
    return hn::BitCast(half, hn::DemoteTo(hn::Rebind<Narrow, decltype(floats)>(), x));
  };
  std::int64_t done = each_vector<float>(count, 2 * lanes, [&](std::int64_t at) HWY_ATTR {
    const auto low = rounded(hn::LoadU(floats, source + at), at);
    const auto high = rounded(hn::LoadU(floats, source + at + lanes), at + lanes);
    hn::Stream(hn::Combine(whole, high, low), whole, target + at);
  });
  for (; done < count; done += lanes)
    hn::StoreN(rounded(hn::LoadN(floats, source + done, count - done), done), half, target + done, count - done);
}

void round(std::uint16_t* target, const Rounding& rounding, const float* source, std::int64_t start,
           std::int64_t count) {
  const auto to = rounding.dtype == DType::float16 ? round_to<hwy::float16_t> : round_to<hwy::bfloat16_t>;
  to(target, rounding, source, start, count);
}

}  // namespace stoker::cuda::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace stoker::cuda {

HWY_EXPORT(copy);
HWY_EXPORT(round);

void stage_bytes(void* target, const void* source, std::int64_t count) {
  HWY_DYNAMIC_DISPATCH(copy)(static_cast<std::uint8_t*>(target), static_cast<const std::uint8_t*>(source), count);
}

void stage_rounded(void* target, const Rounding& rounding, const float* source, std::int64_t start,
                   std::int64_t count) {
  HWY_DYNAMIC_DISPATCH(round)(static_cast<std::uint16_t*>(target), rounding, source, start, count);
}

}  // namespace stoker::cuda
#endif
