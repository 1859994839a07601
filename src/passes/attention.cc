#include <cmath>

#include "base/dtype.h"
#include "ir/axes.h"
#include "ir/match.h"
#include "passes/rules.h"

namespace stoker {
namespace {

// The producer, past changes of precision, if it is of this kind and nothing else needs its result.
const Op* private_producer(Value value, OpKind kind) {
  while (value.has_one_use() && value.producer(OpKind::cast) != nullptr &&
         is_float(value.producer()->input(0).dtype())) {
    value = value.producer()->input(0);
  }
  return value.has_one_use() ? value.producer(kind) : nullptr;
}

// Takes scalar factors off `value` and multiplies `scale` by them.
Value without_scale(Value value, double& scale) {
  for (const OpKind kind : {OpKind::mul, OpKind::div}) {
    const Op* op = private_producer(value, kind);
    const std::optional<double> factor = op != nullptr ? scalar_of(op->input(1)) : std::nullopt;
    if (!factor || !std::isnormal(*factor) || op->result() != value) continue;
    scale *= kind == OpKind::mul ? *factor : 1 / *factor;
    return without_scale(op->input(0), scale);
  }
  return value;
}

// A bias, and what it is multiplied by on its way to the softmax.
struct Term {
  Value bias;
  double factor;
};

struct Scores {
  const Op* product = nullptr;
  double scale = 1;
  std::vector<Term> terms;
};

// Reads `value`, times `scale`, as a scaled product plus any number of biases.
std::optional<Scores> scores_of(Value value, double scale = 1, int depth = 0) {
  constexpr int most_biases = 3;
  value = without_scale(value, scale);
  if (const Op* cast = value.has_one_use() ? value.producer(OpKind::cast) : nullptr)
    return scores_of(cast->input(0), scale, depth);
  if (const Op* product = private_producer(value, OpKind::dot)) return Scores{product, scale};
  const Op* difference = private_producer(value, OpKind::sub);
  const Op* sum = difference != nullptr ? difference : private_producer(value, OpKind::add);
  for (int side = 0; sum != nullptr && depth < most_biases && side < (difference != nullptr ? 1 : 2); ++side) {
    std::optional<Scores> scores = scores_of(sum->input(side), scale, depth + 1);
    if (!scores) continue;
    scores->terms.push_back({sum->input(1 - side), difference != nullptr ? -scale : scale});
    return scores;
  }
  return {};
}

// A select between a value and one number, on either side.
struct Masking {
  Value condition;
  bool hides;  // where it holds
  Value kept;
  double other;
};

std::optional<Masking> masking_of(Value value) {
  const Op* select = private_producer(value, OpKind::select);
  for (int side = 2; select != nullptr && side > 0; --side) {
    if (const std::optional<double> other = scalar_of(select->input(side)))
      return Masking{select->input(0), side == 1, select->input(3 - side), *other};
  }
  return {};
}

// The value is the condition, as 0 and 1.
bool is_indicator(Value value, Value condition) {
  for (const OpKind kind : {OpKind::broadcast, OpKind::reshape}) {
    const Op* own = value.producer(kind);
    const Op* other = condition.producer(kind);
    if (own != nullptr && other != nullptr && own->input(0).shape() == other->input(0).shape() &&
        (kind == OpKind::reshape || own->get<Axes>() == other->get<Axes>()))
      return is_indicator(own->input(0), other->input(0));
  }
  return value.producer(OpKind::cast) != nullptr && value.producer()->input(0) == condition;
}

// Its producer sets to zero just the weights that the masking hid. A product would keep the NaN of a row of infinities.
bool zeroes_hidden(Value weights, const Masking& masking) {
  if (const Op* product = weights.producer(OpKind::mul))
    return !masking.hides && std::isfinite(masking.other) && is_indicator(product->input(1), masking.condition);
  const std::optional<Masking> zeroing = masking_of(weights);
  return zeroing && zeroing->condition == masking.condition && zeroing->hides == masking.hides && zeroing->other == 0;
}

// Spells both products in one alphabet. False unless the first sums over one axis of query and key, and the second
// over the keys alone, leaving one axis of the value's own.
bool label(Attention& form, const Dot& first, bool key_on_left, const std::string& weights, const std::string& value,
           const std::string& result) {
  form.query = key_on_left ? first.rhs : first.lhs;
  form.key = key_on_left ? first.lhs : first.rhs;
  form.scores = first.result;
  const auto renamed = [&](std::string labels) {
    for (char& letter : labels) letter = contains(weights, letter) ? form.scores[weights.find(letter)] : 'Z';
    return labels;
  };
  form.value = renamed(value);
  form.result = renamed(result);
  const auto missing_from = [](const std::string& labels) {
    return [&labels](char x) { return !contains(labels, x); };
  };
  const std::string keys(1, form.scores.back());
  return !contains(form.query, keys[0]) && filtered(form.key, missing_from(form.scores)).size() == 1 &&
         filtered(form.scores, missing_from(form.result)) == keys && std::ranges::count(form.value, 'Z') == 1;
}

// dot(softmax(select(mask, scale * dot(q, k) + bias, c)), v) -> attention. Each of mask, scale and bias may be absent,
// and the scale may be on q or k.
Value fuse_attention(const Op& op, int weights_side, Builder& b) {
  Attention form;
  const Value zeroed = op.input(weights_side);
  Value weights = zeroed;
  if (const std::optional<Masking> zeroing = masking_of(zeroed)) weights = zeroing->kept;
  if (zeroed.has_one_use() && zeroed.producer(OpKind::mul) != nullptr) weights = zeroed.producer()->input(0);
  form.zeroes_masked = weights != zeroed;
  const Op* softmax = private_producer(weights, OpKind::softmax);
  if (softmax == nullptr || softmax->get<Axis>().index != weights.rank() - 1) return {};
  const std::optional<Masking> masking = masking_of(softmax->input(0));
  const std::optional<Scores> scores = scores_of(masking ? masking->kept : softmax->input(0));
  if (!scores || (form.zeroes_masked && !(masking && zeroes_hidden(zeroed, *masking)))) return {};

  const auto& first = scores->product->get<Dot>();
  const auto& second = op.get<Dot>();
  const bool key_on_left = contains(first.lhs, first.result.back());
  if (!label(form, first, key_on_left, weights_side == 0 ? second.lhs : second.rhs,
             weights_side == 0 ? second.rhs : second.lhs, second.result)) {
    return {};
  }
  form.scale = scores->scale;
  form.biased = !scores->terms.empty();
  form.masked = masking.has_value();
  form.masked_score = masking ? masking->other : 0;
  // A row with nothing visible then has weights to set to zero, and no NaN for a kernel to carry into its sums.
  if (form.zeroes_masked) form.masked_score = std::max<double>(form.masked_score, std::numeric_limits<float>::lowest());
  Values inputs{without_scale(scores->product->input(key_on_left ? 1 : 0), form.scale),
                without_scale(scores->product->input(key_on_left ? 0 : 1), form.scale), op.input(1 - weights_side)};
  if (inputs[0].dtype() != inputs[2].dtype()) return {};
  Value bias;
  for (const auto& [term, factor] : scores->terms) {
    const Value scaled = b.mul(term, b.like(term, factor));
    bias = bias ? b.add(bias, b.cast(scaled, bias.dtype())) : scaled;
  }
  if (bias) inputs.push_back(bias);
  if (masking) inputs.push_back(masking->hides ? b.unary(OpKind::logical_not, masking->condition) : masking->condition);
  return b.make(OpKind::attention, form, inputs);
}

Value recognize_attention(const Op& op, Builder& b) {
  if (op.kind() != OpKind::dot) return {};
  const Value fused = fuse_attention(op, 0, b);
  return fused ? fused : fuse_attention(op, 1, b);
}

// reshape(softmax(reshape(x))) -> softmax(x), where the heads were only folded into the batch for it.
Value unfold_softmax(const Op& op, Builder& b) {
  const Op* softmax = op.kind() == OpKind::reshape ? op.input(0).producer(OpKind::softmax) : nullptr;
  const Op* folding = softmax != nullptr ? softmax->input(0).producer(OpKind::reshape) : nullptr;
  if (folding == nullptr || !op.input(0).has_one_use() || folding->input(0).type() != op.result().type() ||
      op.result().rank() == 0)
    return {};
  const Value folded = folding->result();
  const bool keeps_rows = softmax->get<Axis>().index == folded.rank() - 1 && folded.dim(-1) == op.result().dim(-1);
  return keeps_rows ? b.softmax(folding->input(0), op.result().rank() - 1) : Value();
}

}  // namespace

Rules attention_rules() { return {unfold_softmax, recognize_attention}; }

}  // namespace stoker
