#include "base/rounding.h"
#include "cuda/codegen/generators.h"
#include "cuda/codegen/statements.h"
#include "fuse/epilogue.h"
#include "ir/axes.h"
#include "ir/match.h"

namespace stoker::cuda {
namespace {

// As in device/recurrent.cuh.
constexpr int threads = 256;
constexpr int64_t warps = threads / 32;
constexpr int64_t tile_rows = 16;
constexpr int64_t most_columns = 64;

struct StageTiling {
  int64_t units = 0;
  int64_t gates = 0;  // none without a product
  int64_t depth = 0;
  int64_t element_bytes = 4;
  int64_t tile_units = 1;
  int64_t tile_depth = 0;

  int64_t columns() const { return round_up(gates * tile_units, 16); }
  int64_t pitch_bytes() const { return tile_depth * element_bytes + 16; }
  int64_t weight_bytes() const { return columns() * pitch_bytes(); }
  int64_t scratch_bytes() const { return gates == 0 ? 0 : tile_rows * (pitch_bytes() + warps * (columns() + 8) * 4); }
};

// Each stage keeps its weights if all have room for theirs. Otherwise they stream through one place, a slab at a time.
struct Layout {
  Layout(const Kernel& kernel, const Source& source, int64_t most_units) {
    for (std::size_t i = 0; i < kernel.loops.size(); ++i) {
      const Loop& cell = kernel.loops[i];
      StageTiling& stage = stages.emplace_back(product(part(cell.extents, cell.first_row_axis())).value());
      const std::optional<Product>& sums = std::get<Recurrent>(kernel.head).products[i];
      if (!sums) continue;
      stage.gates = sums->rhs.shape[1].value() / stage.units;
      stage.depth = sums->rhs.shape[0].value();
      stage.element_bytes = static_cast<int64_t>(size_of(source.dtype_of(sums->rhs.buffer)));
      stage.tile_units = std::min(most_units, most_columns / stage.gates);
      stage.tile_depth = round_up(stage.depth, warps * 32 / stage.element_bytes);
      across = std::max(across, count_of(stage.units, stage.tile_units));
    }
    resident = shared_bytes() <= source.request().target.shared_bytes;
    for (StageTiling& stage : stages) {
      if (!resident) stage.tile_depth = std::min(stage.tile_depth, 512 / stage.element_bytes);
    }
  }

  int64_t weights_at(std::size_t stage) const {
    int64_t offset = std::ranges::max(stages, {}, &StageTiling::scratch_bytes).scratch_bytes();
    for (std::size_t earlier = 0; resident && earlier < stage; ++earlier) offset += stages[earlier].weight_bytes();
    return offset;
  }

  int64_t shared_bytes() const {
    int64_t end = 0;
    for (std::size_t i = 0; i < stages.size(); ++i) end = std::max(end, weights_at(i) + stages[i].weight_bytes());
    return end;
  }

  std::vector<StageTiling> stages;
  int64_t across = 1;
  bool resident = true;
};

void write_stage(Source& source, const Kernel& kernel, const Layout& layout, int number) {
  const auto& head = std::get<Recurrent>(kernel.head);
  const std::optional<Product>& sums = head.products[number];
  const StageTiling& stage = layout.stages[number];
  write_halves(source, kernel.loops[number], 1, text("Fetched{}", number));
  source.line("struct Stage{} {{", number);
  source.line("using Fetched = Fetched{};", number);
  source.constants({{"number", number}, {"units", stage.units}, {"gates", stage.gates}});
  if (!sums) return source.line("}};");
  const DType dtype = source.dtype_of(sums->rhs.buffer);
  const auto keeps_alignment = [&](const Recurrent::Window& x) {
    return x.buffer != sums->lhs.buffer || x.stride.is_known_multiple_of(4);
  };
  source.line("using Element = {};", dtype);
  source.constants({{"depth", stage.depth},
                    {"tile_units", stage.tile_units},
                    {"tile_depth", stage.tile_depth},
                    {"weights_at", layout.weights_at(number)},
                    {"resident", layout.resident},
                    {"tensor_cores", dtype != DType::float32 || kernel.rounds_floats},
                    {"aligned", stage.depth % 4 == 0 && is_aligned(sums->lhs.place, 1, 4) &&
                                    std::ranges::all_of(head.windows, keeps_alignment)}});
  source.line("}};");
  source.line("DEVICE const {}* weights(Stage{}) const {{ return {}; }}", dtype, number,
              source.buffer(sums->rhs.buffer));
  const std::string state = source.buffer(sums->lhs.buffer);
  source.line("DEVICE const float* state(Stage{}, Index i0) const {{ return {} + {}; }}", number, state,
              source.affine({sums->lhs.place.offset, {sums->lhs.place.strides[0]}}, "i"));
}

// The register that becomes the product's operand in the next step, if a cell needs nothing else from other cells.
std::optional<Register> next_operand(const Kernel& kernel) {
  const auto& head = std::get<Recurrent>(kernel.head);
  if (kernel.loops.size() != 1 || !head.products[0]) return {};
  const Loop& cell = kernel.loops[0];
  const View& operand = head.products[0]->lhs;
  const auto history = std::ranges::find(head.windows, operand.buffer, &Recurrent::Window::buffer);
  if (history == head.windows.end() || operand.shape[1] != product(part(cell.extents, cell.first_row_axis())))
    return {};
  // What this cell stores where the next step finds `view`.
  const auto stored_for = [&](const std::optional<View>& view) -> std::optional<Register> {
    for (const Instruction& x : cell.code) {
      const std::optional<View> target =
          x.code == Instruction::Code::store ? view_of(cell, x, operand.shape) : std::nullopt;
      if (view && target && target->buffer == view->buffer &&
          target->place.offset == view->place.offset + history->stride &&
          pick(target->place.strides, varying_axes(view->shape)) ==
              pick(view->place.strides, varying_axes(view->shape)))
        return x.operands[0];
    }
    return {};
  };
  const auto is_from_others = [&](const Instruction& x) {
    return x.code == Instruction::Code::load && x.buffer == history->buffer &&
           !stored_for(view_of(cell, x, operand.shape));
  };
  return std::ranges::any_of(cell.code, is_from_others) ? std::nullopt : stored_for(operand);
}

// Returns what must be prepared for the blocks to wait for each other.
Generated::Meeting write_meeting(Source& source, const Kernel& kernel, const Layout& layout, const Dim& rows) {
  const StageTiling& first = layout.stages[0];
  const std::optional<Register> posted =
      layout.resident && first.depth * first.element_bytes % 16 == 0 ? next_operand(kernel) : std::nullopt;
  const std::string memory = source.buffer(kernel.spill);
  source.constants({{"posts", posted.has_value()}});
  if (!posted) {
    source.line("DEVICE unsigned* arrivals() const {{ return reinterpret_cast<unsigned*>({}); }}", memory);
    return {kernel.spill, sizeof(unsigned), 0};
  }
  source.line("DEVICE float next_operand(const Fetched0& e) const {{ return e.r{}; }}", *posted);
  source.line("DEVICE Stage0::Element* posted(Index step, Index row) const {{");
  source.line("return reinterpret_cast<Stage0::Element*>({}) + (step * rows() + row) * Stage0::depth;", memory);
  source.line("}}");
  return {kernel.spill, std::get<Recurrent>(kernel.head).steps * rows * first.depth * first.element_bytes, 0xFF};
}

}  // namespace

std::vector<Generated> generate_recurrent(const Kernel& kernel, const Request& request) {
  const auto& head = std::get<Recurrent>(kernel.head);
  const Dim rows = product(part(kernel.loops[0].extents, 0, kernel.loops[0].first_row_axis()));
  std::vector<Generated> options;
  for (const int64_t most_units : {16, 8, 4}) {
    Source source(request);
    const Layout layout(kernel, source, most_units);
    source.size_function("rows", rows);
    source.size_function("steps", head.steps);
    source.line("DEVICE void move_windows(Index step) {{");
    for (const auto& [window, whole, stride] : head.windows) {
      const std::string moved = source.buffer(window);
      const std::string start = source.buffer(whole);
      source.line("{} = {} + step * {};", moved, start, source.size(stride));
    }
    source.line("}}");
    const Axes numbers = axis_range(0, static_cast<int>(kernel.loops.size()));
    for (const int number : numbers) write_stage(source, kernel, layout, number);
    const Generated::Meeting meeting = write_meeting(source, kernel, layout, rows);

    // A whole number of blocks for each tile of units, so that each block keeps to one.
    const int64_t processors = request.target.multiprocessors;
    const Dim blocks = layout.across > processors
                           ? processors
                           : min(ceil_div(rows, tile_rows), processors / layout.across) * layout.across;
    const std::string stages = join(numbers, ", ", [](int number) { return text("Problem::Stage{}", number); });
    options.push_back(std::move(source).finish(
        "recurrent.cuh", text("recurrent<{}>(problem)", stages),
        {.method = text("{} units a block{}", most_units, layout.resident ? ", weights resident" : ""),
         .blocks = blocks,
         .threads = threads,
         .shared_bytes = static_cast<int>(layout.shared_bytes()),
         .meeting = meeting}));
  }
  return options;
}

}  // namespace stoker::cuda
