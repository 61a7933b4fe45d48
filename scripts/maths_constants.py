#!/usr/bin/env python3
"""Derives the constants and polynomials of stf-core/src/kernel/math, and writes them there as Rust.

With --check it writes nothing, and fails if the files differ from what it would write.
It needs mpmath.
"""

import argparse
import struct
import sys
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeAlias

from mpmath import mp  # type: ignore[import-untyped]

Real: TypeAlias = Any  # An mpmath number, which has no type stubs.

FOLDER = Path(__file__).resolve().parent.parent / "stf-core/src/kernel/math"
NODES = 128

# The normal equations lose about half of these bits, and a series near 0 cancels some more.
mp.prec = 400


@dataclass(frozen=True)
class Format:
    """A binary floating-point format."""

    name: str
    file: str
    width: int
    precision: int
    bias: int
    erf_limit: int
    """From here on, erf rounds to 1."""

    def round(self, value: Real) -> Real:
        """Gives the nearest number of this precision."""
        with mp.workprec(self.precision):
            return +mp.mpf(value)

    def literal(self, value: Real) -> str:
        """Gives a short Rust literal for the nearest number."""
        number = float(self.round(value))
        if self.width == 32:
            shortened = (float(f"{number:.{digits}e}") for digits in range(9))
            exact = struct.pack("f", number)
            number = next(short for short in shortened if struct.pack("f", short) == exact)
        return repr(number).replace("e+", "e").replace("e-0", "e-")

    def wide(self, value: Real) -> str:
        """Gives a `Wide` literal, which has twice the precision."""
        low = value - self.round(value)
        return f"Wide {{ high: {self.literal(value)}, low: {self.literal(low)} }}"

    @property
    def large_angle_exponent(self) -> int:
        """Below this power of two, a product with a rounded 2/pi finds the quadrant well enough."""
        return 2 * self.precision // 3

    @property
    def exp_limit(self) -> Real:
        """Beyond this, e^x overflows and e^-x rounds to 0."""
        return mp.ceil((self.bias + self.precision + 1) * mp.ln2)


FORMATS = [
    Format("f32", "single.rs", width=32, precision=24, bias=127, erf_limit=4),
    Format("f64", "double.rs", width=64, precision=53, bias=1023, erf_limit=6),
]


@dataclass(frozen=True)
class Series:
    """A polynomial to fit. The trait `Format` says what each one stands for."""

    name: str
    terms: dict[str, int]
    interval: tuple[Real, Real]
    target: Callable[[Real], Real]
    weight: Callable[[Real], Real]
    """Turns an error of the polynomial into the relative error of the function that uses it."""


def of_root(function: Callable[[Real], Real]) -> Callable[[Real], Real]:
    """Turns an even function of x into a function of x^2."""
    return lambda square: function(mp.sqrt(square))


def odd_series(
    name: str, terms: dict[str, int], end: Real, function: Callable[[Real], Real]
) -> Series:
    """Describes P in function(x) = x + x^3 P(x^2), for x up to `end`."""
    target = of_root(lambda x: (function(x) - x) / x**3)
    return Series(name, terms, (0, end**2), target, of_root(lambda x: x**3 / function(x)))


def even_series(
    name: str, terms: dict[str, int], end: Real, function: Callable[[Real], Real]
) -> Series:
    """Describes P in function(x) = 1 + x^2 P(x^2), for x up to `end`."""
    target = of_root(lambda x: (function(x) - 1) / x**2)
    return Series(name, terms, (0, end**2), target, of_root(lambda x: x**2 / function(x)))


def scaled_erfc(t: Real) -> Real:
    """Gives (1 + 2x) e^(x^2) erfc(x) at t = (x - 2) / (x + 2)."""
    x = 2 * (1 + t) / (1 - t)
    return (1 + 2 * x) * mp.exp(x * x) * mp.erfc(x)


def all_series(form: Format) -> list[Series]:
    """Lists the polynomials. Reduced arguments get a margin, since the reduction itself rounds."""
    exponent = mp.ln2 / 2 * mp.mpf("1.001")
    angle = mp.pi / 4 * mp.mpf("1.005")
    half, root = mp.mpf("0.5"), mp.sqrt(2)
    erfc_limit = mp.sqrt(form.exp_limit)
    return [
        Series(
            "exp_series",
            {"f32": 5, "f64": 10},
            (-exponent, exponent),
            lambda x: (mp.expm1(x) - x) / x**2,
            lambda x: x**2 / mp.exp(x),
        ),
        Series(
            "exp_m1_series",
            {"f32": 6, "f64": 11},
            (-exponent, exponent),
            lambda x: (mp.expm1(x) - x) / x**2,
            lambda x: x**2 / mp.expm1(x),
        ),
        Series(
            "ln_series",
            {"f32": 9, "f64": 21},
            (1 / root - 1, root - 1),
            lambda x: (mp.log1p(x) - x) / x**2,
            lambda x: x**2 / mp.log1p(x),
        ),
        Series(
            "atanh_series",
            {"f32": 3, "f64": 7},
            (0, ((root - 1) / (root + 1)) ** 2),
            of_root(lambda x: (mp.atanh(x) - x - x**3 / 3) / x**5),
            of_root(lambda x: x**5 / mp.atanh(x)),
        ),
        Series(
            "cbrt_series",
            {"f32": 4, "f64": 10},
            (1 / root - 1, root - 1),
            lambda x: mp.cbrt(1 + x),
            lambda x: 1 / mp.cbrt(1 + x),
        ),
        odd_series("sin_series", {"f32": 3, "f64": 6}, angle, mp.sin),
        even_series("cos_series", {"f32": 4, "f64": 7}, angle, mp.cos),
        odd_series("asin_series", {"f32": 5, "f64": 12}, half, mp.asin),
        odd_series("atan_series", {"f32": 5, "f64": 12}, half, mp.atan),
        odd_series("sinh_series", {"f32": 3, "f64": 5}, exponent, mp.sinh),
        even_series("cosh_series", {"f32": 3, "f64": 5}, exponent, mp.cosh),
        Series(
            "erf_series",
            {"f32": 7, "f64": 13},
            (0, 1),
            of_root(lambda x: mp.erf(x) / x - 1),
            of_root(lambda x: x / mp.erf(x)),
        ),
        Series(
            "erf_tail_series",
            {"f32": 7, "f64": 17},
            (0, form.erf_limit - 1),
            lambda x: mp.log(mp.erfc(1 + x)) + (1 + x) ** 2,
            # The floor keeps the fit close enough at the far end for erf to reach exactly 1.
            lambda x: mp.erfc(1 + x) + mp.ldexp(1, 4 - form.precision),
        ),
        Series(
            "erfc_series",
            {"f32": 10, "f64": 24},
            ((half - 2) / (half + 2), (erfc_limit - 2) / (erfc_limit + 2)),
            lambda t: scaled_erfc(t) - 1,
            lambda t: 1 / scaled_erfc(t),
        ),
    ]


def fit(series: Series, form: Format) -> tuple[list[Real], Real]:
    """Gives the coefficients, lowest first, and their largest weighted error at the nodes.

    Weighted least squares at Chebyshev nodes comes close to the minimax polynomial. Each
    coefficient is rounded before the higher ones are fitted again, so they make up for its rounding.
    """
    start, end = map(mp.mpf, series.interval)
    cosines = [mp.cospi(mp.mpf(2 * node + 1) / (2 * NODES)) for node in range(NODES)]
    nodes = [(start + end + (end - start) * cosine) / 2 for cosine in cosines]
    samples = [(x, series.target(x), series.weight(x)) for x in nodes]
    terms = series.terms[form.name]
    moments = [mp.fsum(w * w * x**k for x, _, w in samples) for k in range(2 * terms - 1)]
    sides = [mp.fsum(w * w * y * x**k for x, y, w in samples) for k in range(terms)]
    coefficients: list[Real] = []
    for lowest in range(terms):
        free = range(lowest, terms)
        matrix = [[moments[row + column] for column in free] for row in free]
        coefficient = form.round(mp.lu_solve(matrix, sides[lowest:])[0])
        sides = [side - coefficient * moments[row + lowest] for row, side in enumerate(sides)]
        coefficients.append(coefficient)
    error = max(abs(w * (mp.polyval(coefficients[::-1], x) - y)) for x, y, w in samples)
    return coefficients, error


def polynomial(series: Series, form: Format) -> list[str]:
    """Writes a method that takes two terms a step, which halves the chain of dependent operations.

    The constant term comes last and alone, so that the sum is rounded only once at its full size.
    """
    coefficients, error = fit(series, form)
    constant, *rest = map(form.literal, coefficients)
    steps = [
        f"x.mul_add({rest[at + 1]}, {rest[at]})" if at + 1 < len(rest) else rest[at]
        for at in range(0, len(rest), 2)
    ]
    body = ["let square = x * x;"] if len(steps) > 1 else []
    body.append(f"let sum: Self = {steps.pop()};")
    body += [f"let sum = sum.mul_add(square, {step});" for step in reversed(steps)]
    body.append(f"sum.mul_add(x, {constant})")
    return [
        "",
        f"/// The fit adds a relative error of 2^{float(mp.log(error, 2)):.1f}.",
        f"fn {series.name}(x: Self) -> Self {{",
        *(f"    {line}" for line in body),
        "}",
    ]


def constants(form: Format) -> list[str]:
    """Writes the constants of the trait `Format`."""
    fraction_bits = form.precision - 1
    quarter_range = (form.bias + 1) // 4
    quarter_turn = mp.pi / 2
    rest = quarter_turn - form.round(quarter_turn)
    plain = {
        "BIAS": form.bias,
        "ROUNDER": mp.ldexp(3, fraction_bits - 1),
        "LEAST_NORMAL": mp.ldexp(1, 1 - form.bias),
        "SAFE_TO_SQUARE": mp.ldexp(1, 3 * quarter_range // 2),
        "EXP_LIMIT": form.exp_limit,
        "ERF_LIMIT": form.erf_limit,
        "LARGE_ANGLE": mp.ldexp(1, form.large_angle_exponent),
        "SQRT_HALF": mp.sqrt(0.5),
        "CBRT_2": mp.cbrt(2),
        "TWO_OVER_PI": 2 / mp.pi,
        "HALF_PI_REST": rest - form.round(rest),
    }
    wide = {
        "HALF_PI": quarter_turn,
        "LN_2": mp.ln2,
        "LOG2_E": 1 / mp.ln2,
        "LOG10_E": 1 / mp.ln10,
        "THIRD": mp.mpf(1) / 3,
    }
    return [
        f"const FRACTION_BITS: u32 = {fraction_bits};",
        *(f"const {name}: Self = {form.literal(value)};" for name, value in plain.items()),
        *(f"const {name}: Wide<Self> = {form.wide(value)};" for name, value in wide.items()),
    ]


def words_of_two_over_pi(form: Format) -> list[str]:
    """Writes the bits of 2/pi that the reduction of large angles takes four words of."""
    count = (form.bias + 1) // form.width + 3
    last_place = form.large_angle_exponent - (form.precision - 1)
    with mp.workprec(form.width * (count + 2)):
        bits = int(mp.ldexp(2 / mp.pi, last_place - 2 + form.width * count))
    words = [(bits >> form.width * at) % 2**form.width for at in reversed(range(count))]
    return [
        "/// 2/π times the last place of `LARGE_ANGLE`, with two bits before the point.",
        f"pub const TWO_OVER_PI_WORDS: [u{form.width}; {count}] = [",
        *(f"    0x{word:0{form.width // 4}x}," for word in words),
        "];",
    ]


def source(form: Format) -> str:
    """Writes the whole file for a format."""
    items = constants(form) + [line for it in all_series(form) for line in polynomial(it, form)]
    lines = [
        f"//! The constants and polynomials for `{form.name}`.",
        "//!",
        "//! `scripts/maths_constants.py` writes this file, so make changes there.",
        "",
        '#![allow(clippy::approx_constant, reason = "the script derives them all alike")]',
        "",
        "use stf_macros::device;",
        "",
        "use super::format::Format;",
        "use super::wide::Wide;",
        "",
        *words_of_two_over_pi(form),
        "",
        "#[device]",
        f"impl Format for {form.name} {{",
        *(f"    {line}".rstrip() for line in items),
        "}",
    ]
    return "\n".join(lines) + "\n"


def main() -> None:
    """Writes or checks the file of each format."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--check", action="store_true", help="compare the files, and write nothing")
    only_checks = parser.parse_args().check
    for form in FORMATS:
        path, text = FOLDER / form.file, source(form)
        if not only_checks:
            path.write_text(text, encoding="utf-8")
        elif path.read_text(encoding="utf-8") != text:
            sys.exit(f"{path} is not what {sys.argv[0]} derives: run that without --check")


if __name__ == "__main__":
    main()
