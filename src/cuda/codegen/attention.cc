#include <array>
#include "base/convert.h"
#include "cuda/codegen/generators.h"
#include "cuda/codegen/statements.h"
#include "ir/axes.h"

namespace stoker::cuda {
namespace {

struct BlockForm {
  int64_t warps;
  int64_t warp_rows;
  bool by_warpgroups = false;
};

constexpr auto block_forms =
    std::to_array<BlockForm>({{2, 16}, {4, 16}, {4, 32}, {8, 16}, {4, 16, true}, {8, 16, true}});

// Declares `type name(batch, row, key, exists)`, which reads the array if there is one and the key exists.
void per_score(Source& source, std::string_view type, std::string_view name, const std::optional<View>& array,
               std::string_view otherwise) {
  std::string value(otherwise);
  if (array) {
    source.offset_function(text("{}_offset", name), *array);
    const std::string pointer = source.buffer(array->buffer);
    value = text("exists ? widen({}[{} + {}_offset(batch, row, key)]) : 0", pointer, source.size(array->place.offset),
                 name);
  }
  source.line("DEVICE {} {}(Index batch, Index row, Index key, bool exists) const {{ return {}; }}", type, name, value);
}

}  // namespace

std::vector<Generated> generate_attention(const Kernel& kernel, const Request& request) {
  const auto& [query, key, value, bias, mask, form] = std::get<FusedAttention>(kernel.head);
  const int last = static_cast<int>(query.shape.size()) - 1;
  const Dim batch = product(part(query.shape, 0, -2));
  const Dim& rows = query.shape[last - 1];
  const int64_t depth = round_up(query.shape[last].value(), 16);
  const int64_t width = round_up(value.shape[last].value(), 16);

  Source common(request);
  const DType dtype = common.dtype_of(query.buffer);
  const auto bytes = static_cast<int64_t>(size_of(dtype));
  const int64_t chunk = 16 / bytes;
  const int64_t tile_keys = 128 / bytes;
  bool aligned = true;
  common.line("using Element = {};", dtype);
  for (const auto& [name, view] : {std::pair("query", query), std::pair("key", key), std::pair("value", value)}) {
    common.operand(name, view);
    common.offset_function(text("{}_offset", name), view);
    aligned = aligned && view.shape[last].is_known_multiple_of(chunk) && is_aligned(view.place, last, chunk);
  }
  common.constants({{"tensor_cores", dtype != DType::float32 || kernel.rounds_floats},
                    {"aligned", aligned},
                    {"depth", query.shape[last].value()},
                    {"padded_depth", depth},
                    {"width", value.shape[last].value()},
                    {"padded_width", width},
                    {"tile_keys", tile_keys},
                    {"scales_late", !bias && !mask && form.scale > 0},
                    {"masks_keys_alone", mask && mask->place.strides[last - 1] == 0},
                    {"zeroes_masked", form.zeroes_masked}});
  common.size_function("rows", rows);
  common.size_function("keys", key.shape[last - 1]);
  common.line("DEVICE float scale() const {{ return {}; }}", literal(make_scalar(DType::float32, form.scale)));
  common.line("DEVICE float masked_score() const {{ return {}; }}",
              literal(make_scalar(DType::float32, form.masked_score)));
  per_score(common, "float", "bias", bias, "-0.0F");
  per_score(common, "bool", "visible", mask, "true");
  write_epilogue(common, kernel.loops[0], epilogue_lanes(kernel.loops[0], static_cast<int>(chunk)));

  std::vector<Generated> options;
  const auto is_swizzled_row = [](int64_t elements) { return elements == 32 || elements == 64; };
  const bool has_warpgroups =
      request.target.architecture == 90 && bytes == 2 && is_swizzled_row(depth) && is_swizzled_row(width);
  for (const auto& [warps, warp_rows, by_warpgroups] : block_forms) {
    const int64_t tile_rows = warps * warp_rows;
    const int64_t elements = tile_rows * (depth + chunk + (bytes == 4 ? tile_keys + chunk : 0)) +
                             2 * tile_keys * (depth + width + 2 * chunk);
    const int64_t shared = std::max(elements * bytes, tile_rows * (width + 8) * 4);
    const bool has_registers = warp_rows * (width + tile_keys) <= int64_t{128} * 32;
    const bool fills = common.expected(batch * ceil_div(rows, tile_rows)) * 2 >= request.target.multiprocessors;
    const bool suits = shared <= request.target.shared_bytes && tile_rows < 2 * common.expected(rows) &&
                       has_registers && (fills || tile_rows <= 64);
    if ((!suits || by_warpgroups != has_warpgroups) && tile_rows > 32) continue;
    Source source = common;
    source.constants({{"warps", warps}, {"warp_rows", warp_rows}, {"by_warpgroups", by_warpgroups}});
    options.push_back(std::move(source).finish(
        "attention.cuh", "attention(problem)",
        {text("{} queries by {}", tile_rows, by_warpgroups ? "warpgroups" : text("{} warps", warps)),
         batch * ceil_div(rows, tile_rows), static_cast<int>(32 * warps), static_cast<int>(shared),
         static_cast<int>(bytes == 2 && width <= 64 ? 256 / tile_rows : 0)}));
  }
  return options;
}

}  // namespace stoker::cuda
