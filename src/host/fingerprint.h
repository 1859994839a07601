#pragma once

#include <cstdint>
#include <string_view>

namespace stoker::host {

/// FarmHash's Fingerprint64, which is the same on every machine.
std::uint64_t fingerprint(std::string_view bytes);
/// TensorFlow's FingerprintCat64.
std::uint64_t combine_fingerprints(std::uint64_t first, std::uint64_t second);
/// MurmurHash64A, with TensorFlow's seed.
std::uint64_t murmur_hash(std::string_view bytes);
/// SipHash-2-4.
std::uint64_t sip_hash(std::uint64_t key_low, std::uint64_t key_high, std::string_view bytes);

}  // namespace stoker::host
