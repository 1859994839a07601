#include "ranges.h"

#include <fstream>
#include <nlohmann/json.hpp>

#include "stoker/error.h"
#include "stoker/file.h"

namespace stoker {

void to_json(nlohmann::json& out, const InputRange& range) {
  out = {{"signed", range.is_signed},
         {"magnitudes", range.magnitudes},
         {"means", range.means},
         {"deviations", range.deviations},
         {"count", range.count}};
}

void from_json(const nlohmann::json& in, InputRange& range) {
  range = {in.at("signed"), in.at("magnitudes"), in.value("means", std::vector<float>()),
           in.value("deviations", std::vector<float>()), in.value("count", std::int64_t{0})};
}

namespace cli {

std::map<std::string, Ranges> read_ranges(const std::string& path) {
  std::ifstream file(path);
  if (!file) throw Error(ErrorKind::file, "cannot read " + path);
  try {
    return nlohmann::json::parse(file);
  } catch (const nlohmann::json::exception& error) {
    throw Error(ErrorKind::file, path + " is not a file of ranges, in UTF-8, as --save-ranges writes: " + error.what());
  }
}

void write_ranges(const std::string& path, const std::map<std::string, Ranges>& ranges) {
  write_file(path, nlohmann::json(ranges).dump(1) + '\n');
}

}  // namespace cli
}  // namespace stoker
