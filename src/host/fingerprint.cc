#include "host/fingerprint.h"

#include <array>
#include <bit>
#include <cstring>
#include <utility>

namespace stoker::host {
namespace {

using Word = std::uint64_t;
using std::rotr;

constexpr Word prime0 = 0xC3A5C85C97CB3127;
constexpr Word prime1 = 0xB492B66FBE98F273;
constexpr Word prime2 = 0x9AE16A3B2F90404F;
constexpr Word murmur_prime = 0xC6A4A7935BD1E995;

template <class T = Word>
Word load(const char* bytes) {
  T value;
  std::memcpy(&value, bytes, sizeof value);
  return value;
}

// Up to eight bytes.
Word load_rest(std::string_view bytes) {
  Word value = 0;
  bytes.copy(reinterpret_cast<char*>(&value), sizeof value);
  return value;
}

Word fold(Word x) { return x ^ (x >> 47); }

Word mix(Word first, Word second, Word factor) {
  return fold((second ^ fold((first ^ second) * factor)) * factor) * factor;
}

struct Pair {
  Word low = 0;
  Word high = 0;
};

// Takes in 32 bytes.
Pair absorb(const char* bytes, Word low, Word high) {
  const Word head = low + load(bytes);
  const Word sum = head + load(bytes + 8) + load(bytes + 16);
  const Word tail = load(bytes + 24);
  return {sum + tail, rotr(high + head + tail, 21) + rotr(sum, 44) + head};
}

struct State {
  Word x;
  Word y;
  Word z;
  Pair front;
  Pair back;

  // Takes in 64 bytes.
  void step(const char* block, Word factor, Word weight) {
    x = (rotr(x + y + front.low + load(block + 8), 37) * factor) ^ (back.high * weight);
    y = rotr(y + front.high + load(block + 48), 42) * factor + front.low * weight + load(block + 40);
    z = rotr(z + back.low, 33) * factor;
    front = absorb(block, front.high * factor, x + back.low);
    back = absorb(block + 32, z + back.high, y + load(block + 16));
    std::swap(x, z);
  }
};

Word of_long(const char* start, Word size) {
  constexpr Word seed = 81;
  constexpr Word y = seed * prime1 + 113;
  State state{seed * prime2 + load(start), y, fold(y * prime2 + 113) * prime2};
  for (Word offset = 0; offset + 64 < size; offset += 64) state.step(start + offset, prime1, 1);
  const Word factor = prime1 + (state.z & 0xFF) * 2;
  state.back.low += (size - 1) % 64;
  state.front.low += state.back.low;
  state.back.low += state.front.low;
  state.step(start + size - 64, factor, 9);
  return mix(mix(state.front.low, state.back.low, factor) + fold(state.y) * prime0 + state.z,
             mix(state.front.high, state.back.high, factor) + state.x, factor);
}

// 17 to 64 bytes: one round on both ends, and above 32 another on what lies between.
Word of_medium(const char* start, Word size, Word factor) {
  const char* end = start + size;
  const Word head = load(start) * (size <= 32 ? prime1 : prime2);
  const Word tail = load(end - 8) * factor;
  const Word sum = rotr(head + load(start + 8), 43) + rotr(tail, 30) + load(end - 16) * prime2;
  const Word outer = mix(sum, head + rotr(load(start + 8) + prime2, 18) + tail, factor);
  if (size <= 32) return outer;
  const Word inner_head = load(start + 16) * factor;
  const Word inner_tail = (sum + load(end - 32)) * factor;
  return mix(rotr(inner_head + load(start + 24), 43) + rotr(inner_tail, 30) + (outer + load(end - 24)) * factor,
             inner_head + rotr(load(start + 24) + head, 18) + inner_tail, factor);
}

Word murmur_step(Word hash, Word word) { return (hash ^ (fold(word * murmur_prime) * murmur_prime)) * murmur_prime; }

void sip_rounds(std::array<Word, 4>& v, int count) {
  const auto quarter = [](Word& sum, Word& other, int bits) {
    sum += other;
    other = std::rotl(other, bits) ^ sum;
  };
  for (int round = 0; round < count; ++round) {
    quarter(v[0], v[1], 13);
    quarter(v[2], v[3], 16);
    v[0] = std::rotl(v[0], 32);
    quarter(v[2], v[1], 17);
    quarter(v[0], v[3], 21);
    v[2] = std::rotl(v[2], 32);
  }
}

}  // namespace

std::uint64_t combine_fingerprints(std::uint64_t first, std::uint64_t second) {
  return fold(fold(murmur_step(first ^ murmur_prime, second)) * murmur_prime);
}

std::uint64_t murmur_hash(std::string_view bytes) {
  constexpr Word seed = 0xDECAFCAFFE;
  Word hash = seed ^ (bytes.size() * murmur_prime);
  for (; bytes.size() >= 8; bytes.remove_prefix(8)) hash = murmur_step(hash, load_rest(bytes));
  if (!bytes.empty()) hash = (hash ^ load_rest(bytes)) * murmur_prime;
  return fold(fold(hash) * murmur_prime);
}

std::uint64_t sip_hash(std::uint64_t key_low, std::uint64_t key_high, std::string_view bytes) {
  std::array<Word, 4> v{key_low ^ 0x736F6D6570736575, key_high ^ 0x646F72616E646F6D, key_low ^ 0x6C7967656E657261,
                        key_high ^ 0x7465646279746573};
  for (std::size_t offset = 0; offset <= bytes.size(); offset += 8) {
    const Word word = load_rest(bytes.substr(offset)) | (offset + 8 > bytes.size() ? Word{bytes.size()} << 56 : 0);
    v[3] ^= word;
    sip_rounds(v, 2);
    v[0] ^= word;
  }
  v[2] ^= 0xFF;
  sip_rounds(v, 4);
  return v[0] ^ v[1] ^ v[2] ^ v[3];
}

std::uint64_t fingerprint(std::string_view bytes) {
  const char* start = bytes.data();
  const Word size = bytes.size();
  const Word factor = prime2 + size * 2;
  if (size > 64) return of_long(start, size);
  if (size > 16) return of_medium(start, size, factor);
  if (size >= 8) {
    const Word head = load(start) + prime2;
    const Word tail = load(start + size - 8);
    return mix(rotr(tail, 37) * factor + head, (rotr(head, 25) + tail) * factor, factor);
  }
  if (size >= 4) return mix(size + load<std::uint32_t>(start) * 8, load<std::uint32_t>(start + size - 4), factor);
  if (size == 0) return prime2;
  const auto byte = [&](Word offset) { return load<std::uint8_t>(start + offset); };
  return fold(((byte(0) + byte(size / 2) * 256) * prime2) ^ ((size + byte(size - 1) * 4) * prime0)) * prime2;
}

}  // namespace stoker::host
