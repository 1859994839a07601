#include "cpu/amx_kernel.h"

#ifdef __x86_64__
#include <immintrin.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <algorithm>
#include <array>

#include "base/rounding.h"

#define WITH_AMX __attribute__((target("avx512f,amx-tile,amx-int8,amx-bf16")))

namespace stoker::cpu {
namespace {

// A tile register holds 16 rows of 16 words. Four of them hold sums.
constexpr int64_t side = 16;
constexpr int64_t square = 2 * side;
constexpr int64_t panel_width = 64;

struct alignas(64) TileShapes {
  std::array<std::uint8_t, 16> palette{1};
  std::array<std::uint16_t, 16> row_bytes{64, 64, 64, 64, 64, 64, 64, 64};
  std::array<std::uint8_t, 16> rows{16, 16, 16, 16, 16, 16, 16, 16};
};

__mmask16 first_lanes(int64_t count) { return count >= side ? 0xFFFF : (1U << count) - 1; }

// A tile's rows must be evenly spaced, so the runs are copied side by side, with zeros after them.
WITH_AMX void gather(const DenseBlock& block, int64_t pitch, bool is_signed) {
  const __m512i flip = _mm512_set1_epi8(is_signed ? -128 : 0);
  for (int64_t row = 0; row < block.rows; ++row) {
    float* to = block.scratch + row * pitch;
    for (int64_t run = 0; run < block.runs; ++run, to += block.run_length) {
      const std::byte* from = block.run_at(run, row);
      for (int64_t k = 0; k < block.run_length; k += side)
        _mm512_storeu_si512(to + k, _mm512_maskz_loadu_epi32(first_lanes(block.run_length - k), from + 4 * k) ^ flip);
    }
    _mm512_storeu_si512(to, _mm512_setzero_si512());
  }
}

WITH_AMX void finish(const DenseBlock& block, int64_t row, int64_t column, const float* sums, bool are_integers) {
  const int64_t rows = std::min(square, block.rows - row);
  for (int64_t at = column; at < std::min(column + square, block.columns); at += side, sums += side) {
    const __mmask16 lanes = first_lanes(block.columns - at);
    const __m512 bias = _mm512_maskz_loadu_ps(block.bias != nullptr && !block.accumulates ? lanes : 0,
                                              block.bias != nullptr ? block.bias + at : sums);
    for (int64_t r = 0; r < rows; ++r) {
      float* result = block.result + (row + r) * block.result_stride + at;
      __m512 x = _mm512_load_ps(sums + r * square);
      x = (are_integers ? _mm512_maskz_cvtepi32_ps(lanes, _mm512_castps_si512(x)) : x) + bias;
      if (block.accumulates) x += _mm512_maskz_loadu_ps(lanes, result);
      if (block.addend != nullptr)
        x += _mm512_maskz_loadu_ps(lanes, block.addend + (row + r) * block.addend_stride + at);
      if (block.clamps)
        x = _mm512_maskz_min_ps(lanes, _mm512_set1_ps(block.highest),
                                _mm512_maskz_max_ps(lanes, _mm512_set1_ps(block.lowest), x));
      _mm512_mask_storeu_ps(result, lanes, x);
    }
  }
}

template <Factors factors>
WITH_AMX void multiply(const DenseBlock& block) {
  constexpr int64_t word = sizeof(float);
  static constexpr TileShapes shapes;
  const int64_t depth = block.runs * block.run_length;
  const int64_t pitch = gathered_pitch(depth);
  gather(block, pitch, factors == Factors::int8);
  // The compiler does not know that tiles are loaded from memory.
  asm volatile("" ::: "memory");
  _tile_loadconfig(&shapes);
  alignas(64) std::array<float, square * square> sums;
  for (int64_t column = 0; column < block.columns; column += square) {
    const float* right = block.right + column / panel_width * block.panel_size + column % panel_width;
    for (int64_t row = 0; row < block.rows; row += square) {
      _tile_zero(0);
      _tile_zero(1);
      _tile_zero(2);
      _tile_zero(3);
      for (int64_t k = 0; k < depth; k += side) {
        _tile_loadd(4, block.scratch + row * pitch + k, pitch * word);
        _tile_loadd(6, right + k * panel_width, panel_width * word);
        _tile_loadd(7, right + k * panel_width + side, panel_width * word);
        _tile_loadd(5, block.scratch + (row + side) * pitch + k, pitch * word);
        if constexpr (factors == Factors::bfloat16) {
          _tile_dpbf16ps(0, 4, 6);
          _tile_dpbf16ps(1, 4, 7);
          _tile_dpbf16ps(2, 5, 6);
          _tile_dpbf16ps(3, 5, 7);
        } else {
          _tile_dpbusd(0, 4, 6);
          _tile_dpbusd(1, 4, 7);
          _tile_dpbusd(2, 5, 6);
          _tile_dpbusd(3, 5, 7);
        }
      }
      _tile_stored(0, sums.data(), square * word);
      _tile_stored(1, sums.data() + side, square * word);
      _tile_stored(2, sums.data() + side * square, square * word);
      _tile_stored(3, sums.data() + side * square + side, square * word);
      finish(block, row, column, sums.data(), factors != Factors::bfloat16);
    }
  }
  _tile_release();
}

}  // namespace

Multiply amx_multiply(Factors factors) {
  constexpr int request_permission = 0x1023;
  constexpr int tile_data = 18;
  static const bool is_usable = __builtin_cpu_supports("amx-int8") && __builtin_cpu_supports("amx-bf16") &&
                                syscall(SYS_arch_prctl, request_permission, tile_data) == 0;
  if (!is_usable) return nullptr;
  if (factors == Factors::bfloat16) return multiply<Factors::bfloat16>;
  return factors == Factors::int8 ? multiply<Factors::int8> : multiply<Factors::uint8>;
}

}  // namespace stoker::cpu
#endif
