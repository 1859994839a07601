#include <fmt/format.h>

#include <algorithm>
#include <nlohmann/json.hpp>

#include "request.h"

namespace stoker::cli {
namespace {

void print_json(const Verification& found) {
  nlohmann::ordered_json report{
      {"limit", found.limit}, {"outputs", nlohmann::json::array()}, {"layers", nlohmann::json::array()}};
  for (const Departure& x : found.outputs) report["outputs"].push_back({{"name", x.name}, {"error", x.error}});
  for (const Departure& x : found.layers)
    report["layers"].push_back({{"node", x.name}, {"op", x.op}, {"error", x.error}, {"added", x.added}});
  fmt::print("{}\n", report.dump(-1, ' ', false, nlohmann::json::error_handler_t::replace));
}

void print_tables(const Verification& found) {
  fmt::print("{:>9}  output\n", "error");
  for (const Departure& x : found.outputs) fmt::print("{:9.2e}  {}\n", x.error, x.name);
  if (!found.layers.empty()) fmt::print("\n{:>9} {:>9}  layer\n", "added", "error");
  for (const Departure& x : found.layers) fmt::print("{:9.2e} {:9.2e}  {} ({})\n", x.added, x.error, x.name, x.op);
}

}  // namespace

void verify(const Arguments& arguments) {
  if (!arguments.has_samples()) throw Error(ErrorKind::usage, "verify needs --inputs");
  const Request request = open_request(arguments);
  Verification found = Session(request.model, request.entry, arguments.options).verify(request.calls);
  const auto departs = [&](const Departure& x) { return x.error > found.limit; };
  const auto first = std::ranges::find_if(found.layers, departs);
  const std::string cause = first == found.layers.end() ? "" : "; the first layer that departs is " + first->name;
  std::ranges::stable_sort(found.layers, std::greater(), &Departure::added);
  arguments.json ? print_json(found) : print_tables(found);
  if (std::ranges::any_of(found.outputs, departs)) {
    throw Error(ErrorKind::input, fmt::format("{} has an error of {:.2g}, beyond the limit of {}{}",
                                              found.outputs[0].name, found.outputs[0].error, found.limit, cause));
  }
}

}  // namespace stoker::cli
