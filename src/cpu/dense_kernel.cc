#include "cpu/dense_kernel.h"

#include <hwy/cache_control.h>

#include <algorithm>
#include <array>

#include "base/rounding.h"
#include "base/vector_targets.h"
#include "cpu/amx_kernel.h"
#define HWY_TARGET_INCLUDE "cpu/dense_kernel.cc"
#include <hwy/foreach_target.h>
// Highway compiles what follows once for each instruction set.
#include "cpu/vector_ops-inl.h"

HWY_BEFORE_NAMESPACE();
namespace stoker::cpu::HWY_NAMESPACE {

// The sums of a tile fill three quarters of the vector registers.
constexpr int lanes = HWY_LANES(float);
constexpr int tile_rows = 6;
constexpr int panel_vectors = HWY_ARCH_ARM_A64 || lanes == 16 ? 4 : 2;
constexpr int panel_width = panel_vectors * lanes;

template <bool whole>
HWY_INLINE Vector load(const float* from, int64_t count) {
  return whole ? hn::LoadU(Floats(), from) : hn::LoadN(Floats(), from, std::max<int64_t>(count, 0));
}

// Highway has these instructions only for later processors than the first that had them.
template <Factors factors>
HWY_INLINE Vector multiply_add(Vector left, Vector right, Vector sums) {
  if constexpr (factors == Factors::float32) return hn::MulAdd(left, right, sums);
  if constexpr (factors == Factors::int16) {
#if HWY_TARGET == HWY_AVX2
    // There is one register to spare, which is too few for the compiler.
    Vector pairs;
    asm("vpmaddwd %3, %2, %1; vpaddd %1, %0, %0" : "+x"(sums.raw), "=&x"(pairs.raw) : "x"(left.raw), "x"(right.raw));
    return sums;
#else
    const hn::RebindToSigned<Floats> words;
    const hn::Repartition<std::int16_t, Floats> halves;
    const auto pairs = hn::WidenMulPairwiseAdd(words, hn::BitCast(halves, left), hn::BitCast(halves, right));
    return hn::BitCast(Floats(), hn::Add(hn::BitCast(words, sums), pairs));
#endif
  }
#if HWY_TARGET == HWY_AVX3
  if constexpr (factors == Factors::bfloat16) {
    asm("vdpbf16ps %2, %1, %0" : "+v"(sums.raw) : "v"(left.raw), "v"(right.raw));
  } else {
    asm("vpdpbusd %2, %1, %0" : "+v"(sums.raw) : "v"(left.raw), "v"(right.raw));
  }
#elif HWY_TARGET == HWY_AVX2
  asm("%{vex%} vpdpbusd %2, %1, %0" : "+x"(sums.raw) : "x"(left.raw), "x"(right.raw));
#endif
  return sums;
}

template <Factors factors>
HWY_INLINE Vector repeated_word(const std::byte* from) {
  const hn::RebindToUnsigned<Floats> words;
  std::uint32_t word = 0;
  hwy::CopyBytes<sizeof word>(from, &word);
  const auto all = hn::Set(words, word);
  return hn::BitCast(Floats(), factors == Factors::int8 ? hn::Xor(all, hn::Set(words, 0x80808080U)) : all);
}

// Unrolled, so that the sums stay in registers.
#define EACH_SUM HWY_UNROLL(8) for (int64_t r = 0; r < rows; ++r) HWY_UNROLL(16) for (int64_t v = 0; v < vectors; ++v)

// Memory that later tiles will need. A tile asks for `step` floats of it for each word of its depth.
struct Upcoming {
  const float* start;
  int64_t step = 0;
};

// A tile of few rows takes several panels, so that enough sums are under way to hide the latency of each.
template <Factors factors, int rows, int vectors, bool whole>
HWY_NOINLINE void multiply_tile(const DenseBlock& block, int64_t row, int64_t column, Upcoming upcoming) {
  const float* right = block.right + column / panel_width * block.panel_size;
  float* result = block.result + row * block.result_stride + column;
  const int64_t width = block.columns - column;
  const int64_t panel_size = block.panel_size;
  const int64_t result_stride = block.result_stride;

  Vector sums[rows][vectors];
  EACH_SUM sums[r][v] = splat(0);
  // What the end of the tile reads and writes has the whole of it to arrive in.
  HWY_UNROLL(8) for (int64_t r = 0; r < rows; ++r) hwy::Prefetch(result + r * result_stride);
  for (int64_t run = 0; run < block.runs; ++run) {
    const std::byte* left[rows];
    HWY_UNROLL(8) for (int r = 0; r < rows; ++r) left[r] = block.run_at(run, row + r);
    HWY_UNROLL(2) for (int64_t k = 0, end = block.run_length; k < end; ++k, right += panel_width) {
      // A narrow tile is bound by its loads.
      if (vectors > 1) hwy::Prefetch(upcoming.start);
      upcoming.start += upcoming.step;
      EACH_SUM {
        const Vector weights = hn::Load(Floats(), right + v / panel_vectors * panel_size + v % panel_vectors * lanes);
        sums[r][v] = multiply_add<factors>(repeated_word<factors>(left[r] + k * sizeof(float)), weights, sums[r][v]);
      }
    }
  }

  if constexpr (factors >= Factors::uint8)
    EACH_SUM sums[r][v] = hn::ConvertTo(Floats(), hn::BitCast(hn::RebindToSigned<Floats>(), sums[r][v]));
  const auto add = [&](const float* from, int64_t stride) HWY_ATTR __attribute__((always_inline)) {
    EACH_SUM sums[r][v] = hn::Add(sums[r][v], load<whole>(from + r * stride + v * lanes, width - v * lanes));
  };
  if (block.accumulates) add(result, result_stride);
  if (!block.accumulates && block.bias != nullptr) add(block.bias + column, 0);
  if (block.addend != nullptr) add(block.addend + row * block.addend_stride + column, block.addend_stride);
  if (block.clamps) EACH_SUM sums[r][v] = clamp(sums[r][v], splat(block.lowest), splat(block.highest));
  EACH_SUM {
    float* to = result + r * result_stride + v * lanes;
    whole ? hn::StoreU(sums[r][v], Floats(), to)
          : hn::StoreN(sums[r][v], Floats(), to, std::max<int64_t>(width - v * lanes, 0));
  }
}

#undef EACH_SUM

// The last panel is often mostly padding.
template <Factors factors, int rows>
HWY_INLINE void multiply_panel(const DenseBlock& block, int64_t row, int64_t column, Upcoming upcoming) {
  const int64_t width = block.columns - column;
  if (width >= panel_width) return multiply_tile<factors, rows, panel_vectors, true>(block, row, column, upcoming);
  if (width == lanes) return multiply_tile<factors, rows, 1, true>(block, row, column, upcoming);
  if (width == int64_t{2} * lanes) return multiply_tile<factors, rows, 2, true>(block, row, column, upcoming);
  if (width < lanes) return multiply_tile<factors, rows, 1, false>(block, row, column, upcoming);
  if (width <= int64_t{2} * lanes) return multiply_tile<factors, rows, 2, false>(block, row, column, upcoming);
  if (panel_vectors > 3 && width <= int64_t{3} * lanes)
    return multiply_tile<factors, rows, std::min(panel_vectors, 3), false>(block, row, column, upcoming);
  multiply_tile<factors, rows, panel_vectors, false>(block, row, column, upcoming);
}

// A tile of one or two rows waits for its weights, so the last two tiles share what is left.
HWY_INLINE int64_t next_tile_rows(int64_t left) {
  return left <= tile_rows ? left : left <= tile_rows + 2 ? 4 : tile_rows;
}

template <Factors factors>
void multiply_rows(const DenseBlock& block, int64_t row, int64_t rows, int64_t column, Upcoming upcoming) {
  switch (rows) {
    case tile_rows: return multiply_panel<factors, tile_rows>(block, row, column, upcoming);
    case 5: return multiply_panel<factors, 5>(block, row, column, upcoming);
    case 4: return multiply_panel<factors, 4>(block, row, column, upcoming);
    case 3: return multiply_panel<factors, 3>(block, row, column, upcoming);
    case 2: return multiply_panel<factors, 2>(block, row, column, upcoming);
    default: return multiply_panel<factors, 1>(block, row, column, upcoming);
  }
}

template <Factors factors>
void multiply(const DenseBlock& block) {
  int64_t column = 0;
  for (constexpr int step = 4 * panel_width; block.rows == 1 && column + step <= block.columns; column += step) {
    multiply_tile<factors, 1, 4 * panel_vectors, true>(block, 0, column, {block.right});
  }
  for (constexpr int step = 2 * panel_width; block.rows == 2 && column + step <= block.columns; column += step) {
    multiply_tile<factors, 2, 2 * panel_vectors, true>(block, 0, column, {block.right});
  }
  const int64_t depth = block.runs * block.run_length;
  // Short panels go in groups, so that a row of the result is written in long stretches.
  const int64_t group = std::max<int64_t>(cached_panel_floats / (depth * panel_width), 1) * panel_width;
  // Each tile fetches its share of the panel that will follow its own, and at most a cache line at a time.
  const int64_t step = std::min<int64_t>(count_of(panel_width, count_of(block.rows, tile_rows)), 16);
  for (; column < block.columns; column += group) {
    for (int64_t row = 0, tile = 0; row < block.rows; ++tile) {
      const int64_t rows = next_tile_rows(block.rows - row);
      for (int64_t at = column; at < std::min(column + group, block.columns); at += panel_width) {
        const float* next = at + group < block.columns
                                ? block.right + (at + group) / panel_width * block.panel_size
                                : block.following + (at - column) / panel_width * block.panel_size;
        multiply_rows<factors>(block, row, rows, at, {next + tile * step * depth, step});
      }
      row += rows;
    }
  }
}

// Without VNNI, the one instruction that multiplies bytes saturates. That for 16 bits is exact.
template <bool is_signed>
void multiply_widened(const DenseBlock& block) {
  const hn::Half<hn::Repartition<std::uint8_t, Floats>> bytes;
  const hn::Repartition<std::int16_t, Floats> halves;
  const auto flip = hn::Set(bytes, is_signed ? 0x80 : 0);
  const int64_t length = block.run_length;
  const int64_t pitch = gathered_pitch(2 * block.runs * length);
  std::array<const void*, most_block_rows> rows;
  for (int64_t row = 0; row < block.rows; ++row) {
    float* to = block.scratch + row * pitch;
    rows[row] = to;
    for (int64_t run = 0; run < block.runs; ++run, to += 2 * length) {
      const auto* from = reinterpret_cast<const std::uint8_t*>(block.run_at(run, row));
      for (int64_t k = 0; k < length; k += lanes / 2) {
        const auto x =
            k + lanes / 2 <= length ? hn::LoadU(bytes, from + 4 * k) : hn::LoadN(bytes, from + 4 * k, 4 * (length - k));
        hn::StoreU(hn::BitCast(Floats(), hn::PromoteTo(halves, hn::Xor(x, flip))), Floats(), to + 2 * k);
      }
    }
  }
  DenseBlock widened = block;
  widened.left = rows.data();
  widened.left_offset = 0;
  widened.runs = 1;
  widened.run_length = 2 * block.runs * length;
  multiply<Factors::int16>(widened);
}

DenseKernel kernel_for_target(Factors factors, [[maybe_unused]] int64_t rows) {
  const bool is_signed = factors == Factors::int8;
  if (factors == Factors::float32) return {panel_width, tile_rows, multiply<Factors::float32>};
#if HWY_TARGET == HWY_AVX3
  constexpr int amx_rows = 32;
  const Multiply by_amx = amx_multiply(factors);
  if (by_amx != nullptr && rows > tile_rows) return {panel_width, amx_rows, by_amx, 8, 1, true};
  // Intel's vectors multiply bfloat16 at half the rate of floats, which is good only for a few rows.
  if (factors == Factors::bfloat16 && __builtin_cpu_supports("avx512bf16") &&
      (by_amx != nullptr || __builtin_cpu_is("amd")))
    return {panel_width, tile_rows, multiply<Factors::bfloat16>, 2};
#endif
  if (factors == Factors::bfloat16) return {};
#if HWY_TARGET == HWY_AVX3 || HWY_TARGET == HWY_AVX2
  if (HWY_TARGET == HWY_AVX3 ? __builtin_cpu_supports("avx512vnni") : __builtin_cpu_supports("avxvnni"))
    return {panel_width, tile_rows, is_signed ? multiply<Factors::int8> : multiply<Factors::uint8>, 4};
#endif
  return {panel_width, tile_rows, is_signed ? multiply_widened<true> : multiply_widened<false>, 2, 2, true};
}

}  // namespace stoker::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace stoker::cpu {

HWY_EXPORT(kernel_for_target);

DenseKernel dense_kernel(Factors factors, int64_t rows) {
  return HWY_DYNAMIC_DISPATCH(kernel_for_target)(factors, rows);
}

}  // namespace stoker::cpu
#endif
