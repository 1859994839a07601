#pragma once

#include <string>

namespace stoker::fuzz {

/// Each target defines this, and may mend the checksums first. Throwing an Error that blames the bytes is a right
/// answer.
void read(std::string& bytes);

/// The path of a file with these bytes, in a folder of the process's own.
std::string stored(const std::string& name, const std::string& bytes);

/// Imports every entry of a model. A graph without signatures is fetched at its final nodes.
void import_entries(const std::string& path);

}  // namespace stoker::fuzz
