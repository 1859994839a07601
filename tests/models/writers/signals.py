"""Complex numbers, Fourier transforms and audio."""

import io
import wave

import numpy as np
import tensorflow as tf
from writers.common import frozen, raw, rng, values


def complex_values(*shape):
    return (values(*shape) + 1j * values(*shape)).astype(np.complex64)


@frozen({"z": [None, 3], "x": [None, 3]}, {"z": complex_values(2, 3) * 2, "x": values(2, 3)})
def complex_numbers(z, x):
    w = tf.complex(x, x * x - 0.5)
    holed = w * tf.constant([1, 0, 1j], tf.complex64)
    unary = "Angle ComplexAbs Conj Cos Exp Imag Log Neg OnesLike Real Reciprocal Rsqrt Sin Sqrt Square ZerosLike"
    binary = "AddV2 Equal Mul NotEqual Pow RealDiv SquaredDifference Sub"
    argument = {"Angle": "input", "Conj": "input", "Imag": "input", "Real": "input"}
    return {
        **{op: getattr(raw, op)(**{argument.get(op, "x"): z}) for op in unary.split()},
        **{op: getattr(raw, op)(x=z, y=w) for op in binary.split()},
        "sign": tf.sign(holed),
        "no_nan": raw.DivNoNan(x=z, y=holed),
        "huge": tf.abs(z * 1e30),
        "widened": tf.cast(z, tf.complex128) / tf.cast(x, tf.complex128),
        "narrowed": raw.Cast(x=z, DstT=tf.float64),
        "sums": tf.reduce_sum(z, 0) + tf.reduce_mean(w, 1, keepdims=True) + tf.cumsum(z, 1),
        "product": tf.matmul(z, w, transpose_b=True),
        "adjoint": tf.matmul(z[tf.newaxis], w[tf.newaxis], adjoint_a=True),
        "einsum": tf.einsum("ij,ik->jk", z, w),
        "conjugated": tf.transpose(z, conjugate=True),
        "moved": tf.pad(tf.concat([z, w], 0)[::-1, 1:], [[1, 0], [0, 2]]),
        "chosen": tf.where(x > 0, z, tf.gather(w, [2, 0, 0], axis=1)),
    }


@frozen(
    {"z": [None, 3, 6], "x": [None, 3, 6], "long": [None], "n": []},
    {"z": complex_values(2, 3, 6), "x": values(2, 3, 6), "long": values(131), "n": np.int32(64)},
    {"z": complex_values(1, 3, 6), "x": values(1, 3, 6), "long": values(128), "n": np.int32(37)},
)
def fourier(z, x, long, n):
    signal = tf.signal
    spectra = signal.stft(long, 24, 10)
    return {
        **{op: getattr(raw, op)(input=z) for op in ["FFT", "FFT2D", "FFT3D", "IFFT", "IFFT2D", "IFFT3D"]},
        "double": signal.ifft2d(tf.cast(z, tf.complex128)),
        "real": signal.rfft(x),
        "real_cut": signal.rfft(x, [5]),
        "real_padded": signal.rfft(x, [9]),
        "real_2d": signal.rfft2d(x, [2, 5]),
        "real_3d": signal.rfft3d(x),
        "real_double": signal.rfft(tf.cast(x, tf.float64)),
        "inverse_even": signal.irfft(z),
        "inverse_odd": signal.irfft(z, [7]),
        "inverse_2d": signal.irfft2d(signal.rfft2d(x), [3, 6]),
        "inverse_3d": signal.irfft3d(signal.rfft3d(x)),
        "inverse_double": signal.irfft(tf.cast(z, tf.complex128), [9]),
        "factored": signal.rfft(long[:128], [1200]),
        "factored_twice": signal.irfft(signal.rfft(long[:128], [16384]))[:200],
        "factored_with_prime": signal.ifft(tf.cast(tf.tile(long[:3], [521]), tf.complex64))[:30],
        "any_length": signal.rfft(long),
        "given_length": signal.irfft(signal.rfft(long), [n]),
        "magnitudes": tf.abs(spectra),
        "restored": signal.inverse_stft(spectra, 24, 10),
        "cosines": signal.dct(x, norm="ortho"),
    }


def recording(samples, channels, rate):
    file = io.BytesIO()
    with wave.open(file, "wb") as writer:
        writer.setparams((channels, 2, rate, 0, "NONE", ""))
        writer.writeframes(rng.integers(-32768, 32768, (samples, channels), np.int16).tobytes())
    return {"wav": np.array(file.getvalue())}


@frozen({"wav": []}, recording(300, 2, 16000), recording(90, 1, 8000))
def audio(wav):
    samples, rate = raw.DecodeWav(contents=wav)
    fitted = raw.DecodeWav(contents=wav, desired_channels=2, desired_samples=200).audio
    power = raw.AudioSpectrogram(input=fitted, window_size=100, stride=30, magnitude_squared=True)
    return {
        "samples": samples,
        "rate": rate,
        "magnitudes": raw.AudioSpectrogram(input=samples, window_size=128, stride=70),
        "power": power,
        "cepstrum": raw.Mfcc(spectrogram=power, sample_rate=rate),
        "narrow": raw.Mfcc(
            spectrogram=power,
            sample_rate=rate,
            lower_frequency_limit=300,
            upper_frequency_limit=3000,
            filterbank_channel_count=7,
            dct_coefficient_count=7,
        ),
    }


MODELS = {"audio": audio, "complex_numbers": complex_numbers, "fourier": fourier}
