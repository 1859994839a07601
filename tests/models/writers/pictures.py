"""Decoding, resampling and colours of pictures, and the boxes found in them. The files are written with Pillow."""

import io

import numpy as np
import tensorflow as tf
from PIL import Image
from writers.common import frozen, raw, rng, values


def encoded(kind, mode, height, width, frames=1, **options):
    pictures = [Image.fromarray(rng.integers(1, 256, (height, width, 4), np.uint8)) for _ in range(frames)]
    first, *rest = [(x if "A" in mode else x.convert("RGB")).convert(mode) for x in pictures]
    file = io.BytesIO()
    first.save(file, kind, **options, **({"save_all": True, "append_images": rest} if rest else {}))
    data = file.getvalue()
    return np.array(data[:-1] + (data[-1:].strip(b"\0") or b"."))  # NumPy would drop a zero of padding at the end


def files(jpeg, png, bmp, other, size):
    return {
        "jpeg": encoded("JPEG", jpeg, *size),
        "png": encoded("PNG", png, *size, **({"transparency": 0} if png == "P" else {})),
        "bmp": encoded("BMP", bmp, *size),
        "gif": encoded("GIF", "P", *size, frames=2),
        "other": encoded(other, "CMYK" if other == "JPEG" else "RGB", *size),
    }


@frozen(
    {"jpeg": [], "png": [], "bmp": [], "gif": [], "other": []},
    files("RGB", "RGBA", "RGB", "GIF", (17, 18)),
    files("L", "P", "L", "JPEG", (9, 7)),
    files("RGB", "1", "RGBA", "PNG", (8, 9)),
)
def decoding(jpeg, png, bmp, gif, other):
    picture = tf.io.decode_image(other, 3, expand_animations=False)
    return {
        **{f"jpeg_{n}": raw.DecodeJpeg(contents=jpeg, channels=n) for n in [0, 1, 3]},
        **{f"png_{n}": raw.DecodePng(contents=png, channels=n) for n in [0, 1, 3, 4]},
        **{f"bmp_{n}": raw.DecodeImage(contents=bmp, channels=n) for n in [3, 4]},
        "bmp": raw.DecodeBmp(contents=bmp),
        "jpeg_halved": raw.DecodeJpeg(contents=jpeg, ratio=2),
        "jpeg_accurate": raw.DecodeJpeg(contents=jpeg, dct_method="INTEGER_ACCURATE", fancy_upscaling=False),
        "png_wide": raw.DecodePng(contents=png, dtype=tf.uint16),
        "frames": raw.DecodeGif(contents=gif),
        "first_frame": raw.DecodeImage(contents=gif, expand_animations=False),
        "fractions": raw.DecodeImage(contents=other, dtype=tf.float32, expand_animations=False),
        **{m: tf.image.resize(picture, [4, 5], m) for m in ["bilinear", "nearest", "area"]},
        "smoothed": tf.image.resize(picture, [4, 5], antialias=True),
        "centre": tf.image.resize_with_crop_or_pad(picture, 8, 8),
    }


@frozen(
    {"x": [None, None, 7, 3], "boxes": [None, 4]},
    {"x": values(2, 5, 7, 3), "boxes": values(3, 4) * 0.7 + 0.5},
    {"x": values(1, 9, 7, 3), "boxes": values(0, 4)},
)
def sampling(x, boxes):
    results = {}
    for name, size in {"down": [3, 1], "up": [10, 8]}.items():
        for corners in [False, True]:
            results[f"area_{name}_{corners}"] = raw.ResizeArea(images=x[:1], size=size, align_corners=corners)
            results[f"cubic_{name}_{corners}"] = raw.ResizeBicubic(images=x[:1], size=size, align_corners=corners)
        results[f"centred_{name}"] = raw.ResizeBicubic(images=x[:1], size=size, half_pixel_centers=True)
    for kernel in ["lanczos1", "lanczos3", "lanczos5", "gaussian", "box", "triangle", "keyscubic", "mitchellcubic"]:
        results[kernel] = raw.ScaleAndTranslate(
            images=x, size=[3, 6], scale=[0.45, 1.3], translation=[0.2, 1.5], kernel_type=kernel
        )
    owners = tf.range(tf.shape(boxes)[0]) % 2
    levels = tf.cast(x * 100, tf.int32)
    window = {"ksize": [1, 3, 2, 1], "strides": [1, 2, 2, 1]}
    patches = {"ksizes": [1, 2, 3, 1], "strides": [1, 2, 3, 1], "rates": [1, 2, 1, 1]}
    maxima, places = raw.MaxPoolWithArgmax(input=tf.round(x * 2), padding="SAME", **window)
    colours = tf.concat([tf.abs(x[0, :2]), tf.zeros([1, 7, 3]), tf.ones([1, 7, 3])], 0)
    return results | {
        "aliased": tf.image.resize(x, [2, 3], "lanczos3"),
        "crops": tf.image.crop_and_resize(x, boxes, owners, [3, 4], extrapolation_value=-2),
        "crops_nearest": tf.image.crop_and_resize(levels, boxes, owners, [1, 5], "nearest"),
        "patches": raw.ExtractImagePatches(images=levels, padding="SAME", **patches),
        "patches_valid": raw.ExtractImagePatches(images=x, padding="VALID", **patches),
        "volumes": raw.ExtractVolumePatches(
            input=x[tf.newaxis], ksizes=[1, 2, 1, 2, 1], strides=[1, 1, 4, 3, 1], padding="SAME"
        ),
        "dilated": raw.Dilation2D(
            input=x, filter=values(2, 3, 3), strides=[1, 1, 2, 1], rates=[1, 2, 1, 1], padding="SAME"
        ),
        "maxima": maxima,
        "places": places,
        "places_in_batch": raw.MaxPoolWithArgmax(input=x, padding="VALID", include_batch_in_index=True, **window)[1],
        "to_batch": raw.SpaceToBatch(input=x[:, :4], paddings=[[0, 0], [1, 0]], block_size=2),
        "from_batch": raw.BatchToSpace(input=tf.tile(x[:1, :2], [4, 1, 1, 1]), crops=[[0, 1], [2, 0]], block_size=2),
        "contrast": tf.image.adjust_contrast(x, 1.7),
        "hsv": tf.image.rgb_to_hsv(colours),
        "rgb": tf.image.hsv_to_rgb(colours),
        "hue": tf.image.adjust_hue(x[0], -0.3),
        "saturation": tf.image.adjust_saturation(colours, 1.4),
    }


def candidates(count, most):
    return {"boxes": values(2, count, 3, 4) * 0.7 + 0.5, "scores": values(2, count, 3), "most": np.int32(most)}


@frozen({"boxes": [2, None, 3, 4], "scores": [2, None, 3], "most": []}, candidates(30, 9), candidates(3, 5))
def detection(boxes, scores, most):
    one = {"boxes": boxes[0, :, 0], "scores": scores[0, :, 0], "max_output_size": most}
    limits = {"iou_threshold": 0.2, "score_threshold": -0.3}
    each = {"scores": scores, "max_output_size_per_class": 2, **limits}
    several = {
        "v4": raw.NonMaxSuppressionV4(**one, **limits, pad_to_max_output_size=True),
        "hard": raw.NonMaxSuppressionV5(**one, **limits, soft_nms_sigma=0.0),
        "soft": raw.NonMaxSuppressionV5(**one, iou_threshold=0.1, score_threshold=0.1, soft_nms_sigma=0.2),
        "own": raw.CombinedNonMaxSuppression(boxes=boxes, max_total_size=most, **each),
        "shared": raw.CombinedNonMaxSuppression(
            boxes=boxes[:, :, :1], max_total_size=8, pad_per_class=True, clip_boxes=False, **each
        ),
    }
    return {
        "v1": raw.NonMaxSuppression(**one),
        "ties": raw.NonMaxSuppressionV2(**(one | {"scores": tf.round(one["scores"])}), iou_threshold=0.1),
        "v3": tf.gather(one["boxes"], raw.NonMaxSuppressionV3(**one, **limits)),
        "none": raw.NonMaxSuppressionV3(**one, iou_threshold=0.5, score_threshold=2.0),
        **{f"{name}_{i}": result for name, results in several.items() for i, result in enumerate(results)},
    }


TRANSFORMS = np.float32(
    [[0.83, -0.61, 1.37, 0.59, 0.79, -1.21, 0.013, -0.021], [4.13, 0.31, -17.3, -0.23, 5.11, -13.7, 0, 0]]
)


@frozen(
    {"x": [None, None, None, 2], "transforms": [None, 8]},
    {"x": values(2, 5, 6, 2), "transforms": TRANSFORMS},
    {"x": values(3, 1, 4, 2), "transforms": TRANSFORMS[:1]},
    {"x": values(1, 4, 4, 2), "transforms": np.float32([[1, 0, -0.5, 0, 1, 0.5, -0.5, 0]])},
)
def warps(x, transforms):
    given = {"transforms": transforms, "output_shape": [6, 7]}
    results = {
        f"{mode}_{method}": raw.ImageProjectiveTransformV3(
            images=x, fill_value=-3.0, interpolation=method, fill_mode=mode, **given
        )
        for mode in ["CONSTANT", "REFLECT", "WRAP", "NEAREST"]
        for method in ["NEAREST", "BILINEAR"]
    }
    levels = tf.cast(tf.abs(x) * 50, tf.uint8)
    return results | {"levels": raw.ImageProjectiveTransformV2(images=levels, interpolation="NEAREST", **given)}


MODELS = {"decoding": decoding, "detection": detection, "sampling": sampling, "warps": warps}
