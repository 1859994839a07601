// Loads and stores of several elements at once, between how they are stored and how they are computed.
#pragma once

#include "hardware.cuh"

#define EACH(variable, count) UNROLL for (int variable = 0; variable < (count); ++variable)

template <class To, class From>
DEVICE To bit_cast(const From& from) {
  To to;
  memcpy(&to, &from, sizeof to);
  return to;
}

template <class T>
DEVICE T widen(T x) {
  return x;
}
DEVICE float widen(float8 x) { return to_float(x); }
DEVICE float widen(half x) { return to_float(x); }
DEVICE float widen(bfloat16 x) { return bit_cast<float>(unsigned{x.bits} << 16); }

// Floats are stored in these by rounding, which to_word does.
template <class Stored, class Register>
constexpr bool narrows = is_same<Register, float> && sizeof(Stored) < 4;

template <class T, class From>
DEVICE void assign(T& target, From x) {
  if constexpr (narrows<T, From>) {
    const float alone[4] = {x};
    target = bit_cast<T>(to_word<T>(alone));
  } else {
    target = static_cast<T>(x);
  }
}

// Whole words, so that the compiler moves them with the widest instruction that their alignment allows.
template <int size>
struct alignas(size < 16 ? size : 16) Words {
  unsigned word[size / 4];
};

// `source` must be aligned to the size of all the elements, or to 16 bytes.
template <int count, class Register, class Stored>
DEVICE void load(Register (&values)[count], const Stored* source, bool valid = true) {
  constexpr int size = count * sizeof(Stored);
  if constexpr (size < 4) {
    EACH(i, count) values[i] = valid ? widen(source[i]) : Register{};
  } else {
    Words<size> words{};
    if (valid) words = *reinterpret_cast<const Words<size>*>(source);
    Stored stored[count];
    memcpy(stored, &words, size);
    EACH(i, count) {
      if constexpr (is_level<Stored> && is_same<Register, float>) {
        // A byte at the bottom of 2^23 is a float at once, where the conversion would take four times as long.
        constexpr unsigned sign = is_same<Stored, int8> ? 0x80808080 : 0;
        values[i] = bit_cast<float>(with_byte(0x4B000000, words.word[i / 4] ^ sign, i % 4)) - (0x800000 + sign % 256);
      } else {
        values[i] = widen(stored[i]);
      }
    }
  }
}

template <int count, class Register, class Stored>
DEVICE void store(Stored* target, const Register (&values)[count]) {
  constexpr int size = count * sizeof(Stored);
  if constexpr (size < 4) {
    EACH(i, count) assign(target[i], values[i]);
  } else if constexpr (narrows<Stored, Register>) {
    Words<size> words;
    EACH(i, size / 4) words.word[i] = to_word<Stored>(values + i * (4 / sizeof(Stored)));
    *reinterpret_cast<Words<size>*>(target) = words;
  } else {
    Stored stored[count];
    EACH(i, count) assign(stored[i], values[i]);
    *reinterpret_cast<Words<size>*>(target) = bit_cast<Words<size>>(stored);
  }
}
