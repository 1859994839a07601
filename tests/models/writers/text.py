"""Strings, sparse and ragged arrays, tables, and the preprocessing layers that are made of them."""

import keras
import numpy as np
import tensorflow as tf
import tf_keras
from writers.common import frozen, raw, rng, save_signature_calls, v1, values

WORDS = ["", " The  quick, brown\tFOX! ", "a,b,,c,", "Straße İÉ ΟΔΟΣ ﬁn", "日本語 😀", "one"]
MALFORMED = [b"a\xffb", b"\xe6\x97", b"\xed\xa0\x80x", b"\xf0\x9f\x98z\x01", b"\xc0\xaf"]


def strings(items):
    """As bytes, which NumPy saves without pickling."""
    array = np.asarray(items, object)
    return np.array([s if isinstance(s, bytes) else s.encode() for s in array.flat], "S").reshape(array.shape)


def parts(**results):
    """Gives each tensor of an op with several results a key."""
    return {
        f"{key}_{i}": part
        for key, result in results.items()
        for i, part in enumerate(tf.nest.flatten(result, expand_composites=True))
    }


def example(**features):
    message = tf.train.Example()
    for key, items in features.items():
        feature = message.features.feature[key]
        for item in items:
            if isinstance(item, str):
                feature.bytes_list.value.append(item.encode())
            else:
                (feature.float_list if isinstance(item, float) else feature.int64_list).value.append(item)
    # NumPy drops zeros at the end of a string, so the last feature is one that no model reads.
    last = tf.train.Example()
    last.features.feature["end"].int64_list.value.append(1)
    return message.SerializeToString(deterministic=True) + last.SerializeToString()


def save_module(folder, kept, function, *calls):
    module = tf.Module()
    module.kept = kept
    specs = {k: tf.TensorSpec([None] * v.ndim, tf.constant(v).dtype, k) for k, v in calls[0].items()}
    signature = tf.function(function).get_concrete_function(**specs)
    tf.saved_model.save(module, str(folder / "saved_model"), signature)
    save_signature_calls(folder, *calls)


@frozen({"s": [None]}, {"s": strings(WORDS)}, {"s": strings(["", ""])}, {"s": strings([])})
def string_ops(s):
    t = tf.strings
    grid = tf.stack([s, s + "x", "y" + s], 1)
    words = t.split(s)
    grams = lambda widths, padding, keep: raw.StringNGrams(  # noqa: E731
        data=words.values,
        data_splits=words.row_splits,
        separator="|",
        ngram_widths=widths,
        left_pad="<",
        right_pad=">",
        pad_width=padding,
        preserve_short_sequences=keep,
    )
    pattern = t.substr("[a-o]+", 0, 6 + tf.size(s))
    return parts(
        joined=[t.join([s, "-", s], "::"), *(t.reduce_join(grid, axis, separator="/") for axis in (0, -1, [0, 1]))],
        joined_all=[t.reduce_join(grid), t.reduce_join(grid, 0, True), t.reduce_join(grid, [])],
        case=[change(s, encoding) for change in (t.lower, t.upper) for encoding in ("", "utf-8")],
        segments=[
            t.reduce_join(words, 1, separator="_"),
            t.unsorted_segment_join(grid, tf.range(tf.size(s)) % 2, 3, "+"),
        ],
        strip=t.strip(s),
        length=[t.length(grid), t.length(s, unit="UTF8_CHAR")],
        part=[
            t.substr(s + "ab", *at, unit=unit) for at in [(1, 4), (-2, 9), (0, -1)] for unit in ("BYTE", "UTF8_CHAR")
        ],
        split=[raw.StringSplit(input=s, delimiter=d, skip_empty=e) for d in (", ", "") for e in (False, True)],
        split_v2=[raw.StringSplitV2(input=s, sep=d, maxsplit=n) for d in (",", "", "  ") for n in (-1, 0, 1)],
        grams=[grams([1, 2], 0, False), grams([3], -1, False), grams([4, 5], 1, True), grams([3], 0, True)],
        replace=[t.regex_replace(s, r"(\w)(\w)", r"\2\1", every) for every in (False, True)],
        late_pattern=[t.regex_replace(s, pattern, "#"), t.regex_full_match(s, pattern)],
        match=t.regex_full_match(grid, r"\p{L}+"),
        equal=[grid == "one", tf.not_equal(grid, s[:, None]), tf.where(s == "", "empty", s)],
        base64=[tf.io.encode_base64(grid, pad) for pad in (False, True)],
        from_base64=[tf.io.decode_base64(tf.io.encode_base64(grid, pad)) for pad in (False, True)],
        characters=t.unicode_split(s, "UTF-8").to_tensor(),
        unique=tf.unique_with_counts(tf.concat([s, s[:2]], 0)),
    )


@frozen(
    {"s": [None], "x": [None], "digits": [None], "lines": [None]},
    {
        "s": strings(WORDS + MALFORMED),
        "x": np.float32([0, -0.0, 1.5, -123.456, 1e-7, 3e9, np.inf, np.nan]),
        "digits": strings(["1", " -42 ", "+7", "007"]),
        "lines": strings(['1,2.5,"a,""b"""', ",NA,", "-3,1e3,c d"]),
    },
)
def string_conversions(s, x, digits, lines):
    t = tf.strings
    prefixes = t.substr(tf.fill([200], t.reduce_join(tf.tile(s, [3]))), [0] * 200, tf.range(200))
    whole = t.to_number(digits, tf.int64)
    encodings = ["UTF-8", "UTF-16-BE", "UTF-32-BE"]
    codes = tf.concat([[0x41, 0xE9, 0x1F600, 0xD800, 0xFFFE, 0x110000], tf.cast(whole[:1], tf.int32)], 0)
    encode = lambda encoding, errors: raw.UnicodeEncode(  # noqa: E731
        input_values=codes, input_splits=[0, 2, 7], output_encoding=encoding, errors=errors, replacement_char=63
    )
    return parts(
        hashes=[t.to_hash_bucket_fast(prefixes, 2**62), t.to_hash_bucket(prefixes[:20], 2**62)],
        keyed=t.to_hash_bucket_strong(prefixes[:20], 2**62, [123, -456]),
        reals=[
            t.as_string(x, **options)
            for options in [{}, {"precision": 2}, {"scientific": True}, {"shortest": True}, {"width": 12, "fill": "0"}]
        ],
        others=[t.as_string(whole), t.as_string(tf.cast(whole, tf.int8), width=5), t.as_string(x > 0)],
        numbers=[t.to_number(digits, dtype) for dtype in (tf.int32, tf.float32, tf.float64)],
        formatted=[
            t.format("{} and {}.", (s[:5], x[2])),
            t.format("{}", tf.reshape(x / 4, [2, 1, 4]), summarize=-1),
            t.format("{} {} {}", (tf.stack([whole] * 3), x > 0, x[:0]), summarize=1),
            t.format("{}", tf.cast(x, tf.float64)),
            t.format("{} {}", (lines[0], t.substr(s[-2], 4, 1))),
        ],
        round_trip=t.to_number(t.as_string(x, scientific=True)),
        raw=[tf.io.decode_raw(prefixes[8:9], d, little) for d in (tf.uint8, tf.int32) for little in (False, True)],
        padded=tf.io.decode_raw(s, tf.int16, fixed_length=6),
        decoded=[t.unicode_decode_with_offsets(s, "UTF-8", errors) for errors in ("replace", "ignore")],
        controls=t.unicode_decode(s, "UTF-8", replacement_char=63, replace_control_characters=True),
        transcoded=[t.unicode_decode(t.unicode_transcode(s, "UTF-8", e), e) for e in encodings],
        encoded=[tf.io.encode_base64(encode(e, errors)) for e in encodings for errors in ("replace", "ignore")],
        csv=[
            tf.io.decode_csv(lines, [[9], [0.5], ["none"]], na_value="NA"),
            tf.io.decode_csv(lines, [[9]], select_cols=[0]),
        ],
    )


def numbers(rows):
    return {"x": values(rows, 4).round(1), "i": rng.integers(0, 5, (rows, 4), np.int32)}


@frozen({"x": [None, 4], "i": [None, 4]}, numbers(5), numbers(1), numbers(0))
def selections(x, i):
    flat, ids = tf.reshape(x, [-1]), tf.reshape(i, [-1])
    odd = tf.concat([flat, [0.0, -0.0, np.nan, np.nan, 0.5]], 0)
    order = tf.dynamic_partition(tf.range(tf.size(i)), ids % 3, 3)
    steps = [tf.linspace(-1.0, 1.0, count)[None] for count in (5, 201)]
    count = lambda ids, weights, binary: raw.DenseBincount(  # noqa: E731
        input=ids, size=4, weights=weights, binary_output=binary
    )
    return parts(
        where=[tf.where(x > 0), tf.where(i), tf.boolean_mask(x, i[:, 0] > 1)],
        unique=[tf.unique(ids, tf.int64), tf.unique_with_counts(odd)],
        unique_rows=raw.UniqueV2(x=tf.concat([i[:, :2] % 2, [[0, 1]]], 0), axis=[0]),
        unique_columns=raw.UniqueWithCountsV2(x=tf.concat([i[:1] % 2, [[1] * 4]], 0), axis=[-1]),
        difference=raw.ListDiff(x=ids, y=[1, 3], out_idx=tf.int64),
        partition=tf.dynamic_partition(x, i[:, 0], 5),
        stitch=tf.dynamic_stitch(order, tf.dynamic_partition(flat, ids % 3, 3)),
        overwritten=tf.dynamic_stitch([[[2, 0], [1, 3]], 1], [tf.ones([2, 2, 4]), tf.reduce_sum(x, 0)]),
        bins=[raw.Bincount(arr=i, size=3, weights=w) for w in (x, tf.zeros([0], tf.int64))],
        dense_bins=[count(i, x, False), count(i, [], True), count(ids, [], False)],
        buckets=[raw.Bucketize(input=y, boundaries=[-0.5, 0, 0.5, 2]) for y in (odd, i, tf.cast(x, tf.float64))],
        bounds=[tf.searchsorted(sorted, odd[None], side) for sorted in steps for side in ("left", "right")],
        row_bounds=tf.searchsorted(tf.sort(i), i, "right", tf.int64),
    )


@frozen({"x": [None, 4], "i": [None, 4]}, numbers(6), numbers(1), numbers(2) | {"i": np.zeros((2, 4), np.int32)})
def sparse_and_ragged(x, i):
    s = tf.sparse
    at = tf.where(i > 2)
    shape = tf.shape(x, tf.int64)
    reals, ids = (tf.SparseTensor(at, tf.gather_nd(y, at), shape) for y in (x, tf.cast(i, tf.int64)))
    names = ids.with_values(tf.strings.as_string(ids.values))
    table = tf.constant(values(5, 3))
    rows = tf.RaggedTensor.from_value_rowids(reals.values, at[:, 0], shape[0], validate=False)
    ranges = tf.ragged.range(i[:, 0])
    nested = ranges.with_values(tf.ragged.range(ranges.values))
    vectors = nested.with_flat_values(tf.gather(table, nested.flat_values))
    by_ids = tf.RaggedTensor.from_value_rowids(ranges, tf.range(shape[0]) // 2, 4, validate=False)
    multiply = lambda dense, **options: raw.SparseTensorDenseMatMul(  # noqa: E731
        a_indices=at, a_values=reals.values, a_shape=shape, b=dense, **options
    )
    segment_ops = [s.segment_sum, s.segment_mean, s.segment_sqrt_n]
    return parts(
        dense=[s.to_dense(reals, 9), s.to_dense(names), v1.sparse_to_dense(i[0, 0], [5], 1.0)],
        reshaped=[s.reshape(reals, [-1, 2, 2]), s.to_dense(s.reshape(reals, [2, -1]))],
        transposed=s.transpose(reals),
        filled=raw.SparseFillEmptyRows(indices=at[::-1], values=names.values, dense_shape=shape, default_value="-"),
        segments=[op(table, ids.values, at[:, 0], num_segments=n) for op in segment_ops for n in (None, 7)],
        embedded=tf.nn.safe_embedding_lookup_sparse(table, ids, reals, "sqrtn"),
        products=[multiply(table[:4]), multiply(x, adjoint_b=True), multiply(x, adjoint_a=True)],
        crossed=[
            s.cross([names, ids, tf.strings.as_string(i[:, :2])]),
            s.cross_hashed([names, ids, names], num_buckets=1000),
        ],
        crossed_v2=s.cross([names, tf.strings.as_string(i[:, :1])], separator="+"),
        salted=[
            raw.SparseCrossHashed(
                indices=[at],
                values=[names.values],
                shapes=[shape],
                dense_inputs=[tf.strings.as_string(i[:, :2])],
                num_buckets=n,
                strong_hash=strong,
                salt=[3, 4],
            )
            for n, strong in [(0, False), (99, True)]
        ],
        joined=[s.concat(axis, [reals, reals]) for axis in (0, -1)],
        sliced=[s.slice(names, [1, 1], [3, 9]), s.slice(reals, [0, 0], [1, 2])],
        sums=[s.reduce_sum(reals), s.reduce_sum(reals, -1), s.reduce_sum(reals, 0, True)],
        sparse_bins=raw.SparseBincount(indices=at, values=ids.values, dense_shape=shape, size=5, weights=reals.values),
        ragged_bins=raw.RaggedBincount(splits=ranges.row_splits, values=ranges.values, size=3, weights=[]),
        counts=[
            raw.DenseCountSparseOutput(values=i, weights=x, binary_output=False),
            raw.DenseCountSparseOutput(values=i[0], weights=[], binary_output=True, minlength=7),
            raw.SparseCountSparseOutput(
                indices=at, values=ids.values, dense_shape=shape, weights=[], binary_output=False
            ),
            raw.RaggedCountSparseOutput(
                splits=ranges.row_splits, values=ranges.values, weights=[], binary_output=False, maxlength=2
            ),
        ],
        ranges=[nested, tf.ragged.range(x[:, 0], 1.0, 0.3), tf.ragged.range(5, i[0], -2, row_splits_dtype=tf.int32)],
        padded=[rows.to_tensor(7), rows.to_tensor(shape=[3, 1]), nested.to_tensor(-1, shape=[None, 2, None])],
        padded_deep=[
            vectors.to_tensor([1, 2, 3]),
            by_ids.to_tensor(),
            nested.to_tensor(shape=tf.stack([tf.shape(x)[0], -1, i[0, 0]])),
        ],
        as_sparse=[ranges.to_sparse(), vectors.to_sparse()],
        gathered=[tf.gather(vectors, [0, 0]), tf.gather(nested, i % tf.shape(i)[0]), tf.gather(nested, 0)],
    )


EXAMPLES = strings(
    [
        example(age=[31], pair=[1.0, 2.0], tags=["red", "green"], steps=[1, 2, 3, 4], city=["Oslo"]),
        example(age=[-7], tags=[], city=["Lima"]),
        example(age=[2**40], pair=[0.5, -1.0], tags=["blue", "", "pink"], steps=[5, 6]),
    ]
)


@frozen({"s": [None]}, {"s": EXAMPLES}, {"s": EXAMPLES[1:2]})
def examples(s):
    features = {
        "age": tf.io.FixedLenFeature([], tf.int64),
        "pair": tf.io.FixedLenFeature([2, 1], tf.float32, [[8], [9]]),
        "city": tf.io.FixedLenFeature([], tf.string, "nowhere"),
        "steps": tf.io.FixedLenSequenceFeature([2], tf.int64, allow_missing=True, default_value=-1),
        "tags": tf.io.VarLenFeature(tf.string),
        "ragged": tf.io.RaggedFeature(tf.int64, value_key="steps"),
        "absent": tf.io.RaggedFeature(tf.float32, row_splits_dtype=tf.int64),
    }
    padded = {"steps": features.pop("steps")}
    old = {"sparse_keys": ["tags"], "sparse_types": [tf.string], "dense_keys": ["age", "steps"]}
    old |= {"dense_shapes": [[1], [None]], "dense_defaults": [tf.zeros([0], tf.int64), tf.zeros([], tf.int64)]}
    return parts(
        batch=[tf.io.parse_example(s, features), tf.io.parse_example(s, padded)],
        one=[tf.io.parse_example(s[0], features), tf.io.parse_example(s[0], padded)],
        first_version=raw.ParseExample(serialized=s, names=tf.zeros([0], tf.string), **old),
        single=raw.ParseSingleExample(serialized=s[0], num_sparse=1, **old),
    )


def tables(folder):
    """Vocabularies from a file, and tables that are restored from the checkpoint and then written."""
    lookup = tf.lookup
    path = folder / "vocabulary.txt"
    path.write_bytes(b"red;10;0.5\r\ngreen;20;1.5\r\nblue;30;-2\r\npink;40;4")
    whole, number = lookup.TextFileIndex.WHOLE_LINE, lookup.TextFileIndex.LINE_NUMBER
    read = lambda *columns, **options: lookup.TextFileInitializer(str(path), *columns, delimiter=";", **options)  # noqa: E731
    ids = lookup.StaticVocabularyTable(read(tf.string, 0, tf.int64, number, vocab_size=3), 4)
    weights = lookup.StaticHashTable(read(tf.int64, 1, tf.float32, 2), np.nan)
    lines = lookup.StaticHashTable(read(tf.int64, number, tf.string, whole, value_index_offset=1), "?")
    counts = lookup.experimental.MutableHashTable(tf.string, tf.int64, 0)
    counts.insert(["red", "x" * 200], [5, 6])
    vectors = lookup.experimental.MutableHashTable(tf.int64, tf.float32, [-1, -2])
    vectors.insert([1], [[3, 4]])

    def serve(words):
        found = ids.lookup(words)
        before = [counts.lookup(words), counts.lookup(words, found), vectors.lookup(found)]
        counts.insert(words, before[0] + 1)
        counts.remove(words[:1])
        vectors.insert(found, before[2] * 2)
        return parts(
            fixed=[found, weights.lookup(found * 10), lines.lookup(found), ids.size()],
            written=[*before, counts.size(), tf.sort(counts.export()[1]), tf.reduce_sum(vectors.export()[1], 0)],
        )

    calls = [["green", "red"], ["pink", "red", "blue", "green", "x" * 200], [], ["red", "green"]]
    save_module(folder, [ids, weights, lines, counts, vectors], serve, *({"words": strings(c)} for c in calls))
    path.unlink()


def preprocessing(library):
    def write(folder):
        layers = library.layers
        corpus = ["The quick brown fox", "the lazy dog, the end.", "Déjà vu"]
        vectorizers = [
            layers.TextVectorization(),
            layers.TextVectorization(output_sequence_length=3, ngrams=2),
            layers.TextVectorization(split="character", standardize="lower"),
            *(layers.TextVectorization(output_mode=mode) for mode in ("multi_hot", "count", "tf_idf")),
        ]
        for layer in vectorizers:
            layer.adapt(corpus)
        by_word = [
            layers.StringLookup(vocabulary=["red", "blue"], num_oov_indices=3, mask_token=""),
            layers.StringLookup(vocabulary=["red", "blue"], output_mode="multi_hot"),
            layers.Hashing(7),
            layers.Hashing(7, mask_value="", salt=[1, 2]),
        ]
        by_number = [
            layers.IntegerLookup(vocabulary=[4, 2], num_oov_indices=2),
            layers.IntegerLookup(vocabulary=[4, 2], output_mode="count"),
            layers.StringLookup(vocabulary=["red", "blue"], invert=True),
            layers.Hashing(5),
            layers.CategoryEncoding(6, output_mode="count"),
            layers.Discretization([0.5, 2, 4]),
        ]
        crossing = layers.HashedCrossing(11, output_mode="one_hot")

        def serve(text, words, numbers):
            return parts(
                text=[layer(text) for layer in vectorizers],
                words=[layer(tf.reshape(words, [-1, 2])) for layer in by_word],
                numbers=[layer(tf.reshape(numbers, [-1, 2])) for layer in by_number],
                crossed=crossing((words, numbers)),
            )

        calls = [
            (["The FOX, the dog!", "", "déjà vu again and again"], ["red", "", "green", "blue"], [4, 0, 2, 2]),
            ([""], ["pink", "red"], [5, 1]),
        ]
        save_module(
            folder,
            [
                getattr(layer, "_lookup_layer", layer).__dict__.get("lookup_table")
                for layer in vectorizers + by_word + by_number
            ]
            + [vectorizers[-1]._lookup_layer.idf_weights],
            serve,
            *({"text": strings(t), "words": strings(w), "numbers": np.int64(n)} for t, w, n in calls),
        )

    return write


def feature_columns(folder):
    c = tf.feature_column
    tags = c.categorical_column_with_vocabulary_list("tags", ["red", "blue"], num_oov_buckets=2)
    city = c.categorical_column_with_hash_bucket("city", 5)
    steps = c.categorical_column_with_identity("steps", 5, default_value=0)
    pair = c.numeric_column("pair", [2], default_value=0.25)
    buckets = c.bucketized_column(pair, [0, 1])
    columns = [pair, buckets, c.indicator_column(tags), c.embedding_column(city, 2)]
    columns += [c.embedding_column(steps, 2, "sqrtn"), c.indicator_column(c.crossed_column([tags, buckets], 7))]
    network = [tf_keras.layers.DenseFeatures(columns), tf_keras.layers.Dense(3, "relu"), tf_keras.layers.Dense(1)]

    def serve(examples):
        features = network[0](tf.io.parse_example(examples, c.make_parse_example_spec(columns)))
        return {"features": features, "score": network[2](network[1](features))}

    serve(EXAMPLES)
    kept = [[layer.weights for layer in network], network[0]._state_manager._cols_to_resources_map[tags]]
    save_module(folder, kept, serve, {"examples": EXAMPLES}, {"examples": EXAMPLES[1:2]})


MODELS = {
    "examples": examples,
    "feature_columns": feature_columns,
    "keras_preprocessing": preprocessing(keras),
    "selections": selections,
    "sparse_and_ragged": sparse_and_ragged,
    "string_conversions": string_conversions,
    "string_ops": string_ops,
    "tables": tables,
    "tf_keras_preprocessing": preprocessing(tf_keras),
}
