#include <array>

#include "import/tf/rules.h"

namespace stoker::tf {
namespace {

Values stream_from(const Node& node, std::string kernel, Value input, std::map<std::string, Tensor> attributes = {}) {
  return node.host(std::move(kernel), {input}, {{DType::uint64, {1}}, {DType::uint64, {2}}}, std::move(attributes));
}

Values key_and_counter(const Node& node, Builder& /*b*/) {
  return stream_from(node, "stream_from_seed", node.input(0));
}

constexpr int64_t philox = 1;

Value default_algorithm(const Node& /*node*/, Builder& b) { return b.size(DType::int32, philox); }

Values key_counter_and_algorithm(const Node& node, Builder& b) {
  return joined(key_and_counter(node, b), {default_algorithm(node, b)});
}

// A key and a counter for `count` numbers, and the node's inputs after those that give them, which start at `first`.
// An op with state takes nothing there; one without takes a seed, or in its second version (key, counter, algorithm).
Values stream_and_parameters(const Node& node, int first, const Dim& count, Builder& b) {
  if (!node.op().starts_with("Stateless")) {
    const Tensor seeds = host::attribute(Extents{node.int_attr("seed", 0), node.int_attr("seed2", 0)});
    return joined(stream_from(node, "next_stream", b.size(DType::int64, count), {{"seeds", seeds}}),
                  part(node.inputs(), first));
  }
  if (!node.op().ends_with("V2")) {
    const Values stream = stream_from(node, "stream_from_seed", node.input(first));
    return joined(stream, part(node.inputs(), first + 1));
  }
  constexpr int64_t automatic = 3;
  if (const int64_t algorithm = node.integer(first + 2); algorithm != philox && algorithm != automatic)
    fail(ErrorKind::unsupported, "its algorithm {} is not Philox", algorithm);
  return joined(Values{node.input(first), node.input(first + 1)}, part(node.inputs(), first + 3));
}

Value draw(const Node& node, std::string kernel, const Type& type, const Values& operands, Builder& b) {
  return node.host(std::move(kernel),
                   joined(Values{b.sizes(DType::int64, {std::ssize(type.shape)}, type.shape)}, operands), {type},
                   {{"example", make_scalar(type.dtype, 0)}})[0];
}

// (shape, the stream's inputs..., parameters...)
Value numbers(const Node& node, std::string kernel, Builder& b) {
  const Type type{node.dtype_attr("Tout", node.dtype_attr("dtype", DType::float32)), node.sizes(0)};
  const Values operands = stream_and_parameters(node, 1, product(type.shape), b);
  if (operands.size() != 2 && operands.size() != 4) fail(ErrorKind::model, "it has the wrong number of inputs");
  return draw(node, std::move(kernel), type, operands, b);
}

Value uniform(const Node& node, Builder& b) { return numbers(node, "random_uniform", b); }
Value integers(const Node& node, Builder& b) { return numbers(node, "random_integers", b); }
Value normal(const Node& node, Builder& b) { return numbers(node, "random_normal", b); }
Value truncated_normal(const Node& node, Builder& b) { return numbers(node, "random_truncated_normal", b); }

// (logits [batch, classes], how many samples, the stream's inputs...)
Value multinomial(const Node& node, Builder& b) {
  const Value logits = node.input(0);
  if (logits.rank() != 2) fail(ErrorKind::model, "it needs a matrix of logits, not {}", logits.type());
  const Shape shape{logits.dim(0), product(node.sizes(1))};
  const Dim reserved = shape[0] * ceil_div(shape[1], 4) * 8;
  return draw(node, "random_classes", {node.dtype_attr("output_dtype", DType::int64), shape},
              joined(part(stream_and_parameters(node, 2, reserved, b), 0, 2), {logits}), b);
}

constexpr auto rules = std::to_array<Rule>({
    {"Multinomial", multinomial},
    {"RandomStandardNormal", normal},
    {"RandomUniform", uniform},
    {"RandomUniformInt", integers},
    {"StatelessMultinomial", multinomial},
    {"StatelessRandomGetAlg", default_algorithm},
    {"StatelessRandomGetKeyCounter", key_and_counter, "key counter "},
    {"StatelessRandomGetKeyCounterAlg", key_counter_and_algorithm, "key counter alg "},
    {"StatelessRandomNormal", normal},
    {"StatelessRandomNormalV2", normal},
    {"StatelessRandomUniform", uniform},
    {"StatelessRandomUniformFullInt", integers},
    {"StatelessRandomUniformFullIntV2", integers},
    {"StatelessRandomUniformInt", integers},
    {"StatelessRandomUniformIntV2", integers},
    {"StatelessRandomUniformV2", uniform},
    {"StatelessTruncatedNormal", truncated_normal},
    {"StatelessTruncatedNormalV2", truncated_normal},
    {"TruncatedNormal", truncated_normal},
});

}  // namespace

std::span<const Rule> random_rules() { return rules; }

}  // namespace stoker::tf
