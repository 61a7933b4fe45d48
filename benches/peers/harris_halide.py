"""The peer of the workload `harris`: the same pipeline in Halide, on two kinds of schedule.

usage: harris_halide.py halide-manual|halide-auto
"""

import os
import statistics
import sys
import time
from pathlib import Path
from typing import TypeAlias

import halide as hl
import numpy as np
from numpy.typing import NDArray

SIDE = 4096
SAMPLES = 7
THREADS = os.environ.get("THREADS", "2")
AUTOSCHEDULERS = ["Adams2019", "Mullapudi2016"]
AROUND = [(down, across) for down in (-1, 0, 1) for across in (-1, 0, 1)]

Image: TypeAlias = NDArray[np.float32]


class Harris:
    def __init__(self) -> None:
        self.x, self.y = x, y = hl.Var("x"), hl.Var("y")
        self.grey = grey = hl.ImageParam(hl.Float(32), 2)
        above, beside, below = (grey[x + 1, y + at] - grey[x - 1, y + at] for at in (-1, 0, 1))
        left, middle, right = (grey[x + at, y + 1] - grey[x + at, y - 1] for at in (-1, 0, 1))
        self.dx = dx = self.define(hl.f32(0.125) * (above + 2 * beside + below))
        self.dy = dy = self.define(hl.f32(0.125) * (left + 2 * middle + right))
        xx, yy, xy = (self.box_sum(a[x, y] * b[x, y]) for a, b in [(dx, dx), (dy, dy), (dx, dy)])
        self.out = self.define(xx * yy - xy * xy - hl.f32(0.04) * (xx + yy) * (xx + yy))
        self.pipeline = hl.Pipeline(self.out)

    def define(self, value: hl.Expr) -> hl.Func:
        function = hl.Func()
        function[self.x, self.y] = value
        return function

    def box_sum(self, value: hl.Expr) -> hl.Expr:
        products = self.define(value)
        first, *rest = (products[self.x + across, self.y + down] for down, across in AROUND)
        return self.define(sum(rest, first))[self.x, self.y]

    def schedule_by_hand(self, target: hl.Target) -> None:
        """Strips of 32 rows, in which the slopes slide down and all else is inlined."""
        row, lanes = hl.Var("row"), target.natural_vector_size(hl.Float(32))
        self.out.split(self.y, self.y, row, 32).parallel(self.y).vectorize(self.x, lanes)
        for slope in (self.dx, self.dy):
            slope.store_at(self.out, self.y).compute_at(self.out, row).vectorize(self.x, lanes)

    def autoschedule(self, target: hl.Target, name: str) -> None:
        folder = Path(hl.__file__).parent
        hl.load_plugin(str(next(folder.glob(f"lib*/libautoschedule_{name.lower()}.so"))))
        self.grey.set_estimates([(0, SIDE)] * 2)
        self.out.set_estimates([(2, SIDE - 4)] * 2)
        settings = hl.AutoschedulerParams(name, {"parallelism": THREADS})
        self.pipeline.apply_autoscheduler(target, settings)


def expected_response(grey: Image) -> Image:
    def moved(image: Image, down: int, across: int) -> Image:
        rows, columns = image.shape
        return image[1 + down : rows - 1 + down, 1 + across : columns - 1 + across]

    weights = [(-1, 0.125), (0, 0.25), (1, 0.125)]
    dx = np.sum([w * (moved(grey, at, 1) - moved(grey, at, -1)) for at, w in weights], axis=0)
    dy = np.sum([w * (moved(grey, 1, at) - moved(grey, -1, at)) for at, w in weights], axis=0)
    products = [dx * dx, dy * dy, dx * dy]
    xx, yy, xy = (np.sum([moved(it, *by) for by in AROUND], axis=0) for it in products)
    return np.asarray(xx * yy - xy * xy - 0.04 * (xx + yy) ** 2, np.float32)


def milliseconds(autoscheduler: str | None, grey: Image, expected: Image) -> list[float]:
    harris, target = Harris(), hl.get_host_target()
    if autoscheduler:
        harris.autoschedule(target, autoscheduler)
    else:
        harris.schedule_by_hand(target)
    harris.pipeline.compile_jit(target)
    harris.grey.set(hl.Buffer(grey))
    found = np.zeros_like(expected)
    out = hl.Buffer(found)
    out.set_min([2, 2])
    times = []
    for _ in range(1 + SAMPLES):
        start = time.perf_counter()
        harris.pipeline.realize(out)
        times.append(1e3 * (time.perf_counter() - start))
    # Halide fuses multiplications with additions, so the last bits differ.
    if np.abs(found - expected).max() > 1e-5 * np.abs(expected).max():
        sys.exit("harris: the response is wrong")
    return times[1:]


def main(peer: str) -> None:
    os.environ["HL_NUM_THREADS"] = THREADS
    grey = np.random.default_rng(1).integers(0, 256, (SIDE, SIDE)).astype(np.float32)
    expected = expected_response(grey)
    schedules: list[str | None] = [*AUTOSCHEDULERS] if peer == "halide-auto" else [None]
    times = min((milliseconds(it, grey, expected) for it in schedules), key=statistics.median)
    print(f"harris\t{peer}\tbest\t{min(times):.3f}\tms")
    print(f"harris\t{peer}\tmedian\t{statistics.median(times):.3f}\tms")


if __name__ == "__main__":
    if sys.argv[1:] not in (["halide-manual"], ["halide-auto"]):
        sys.exit(__doc__)
    main(sys.argv[1])
