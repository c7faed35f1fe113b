"""Estimates what a chain of kernels gains by running in slices, and which slices gain most."""

from __future__ import annotations

import functools
import math
from collections.abc import Iterator, Mapping, Sequence, Set
from typing import NamedTuple, TypeAlias

from shapewright import dims
from shapewright.compiler import costs
from shapewright.compiler.bands.masking import masks_by
from shapewright.compiler.kernels.formulas import Buffer, Role
from shapewright.compiler.kernels.kernel import Axes, Kernel, extent, usual
from shapewright.compiler.kernels.layouts import Layouts
from shapewright.compiler.layout.strides import stride_of
from shapewright.compiler.layout.tiling import exclusive_axes, packed_vectors
from shapewright.compiler.options import Options
from shapewright.compiler.sizes import in_large_call
from shapewright.dims import Size, Symbol

CommonAxis: TypeAlias = Axes
"""One axis of each kernel in a chain, such that no point of it depends on another."""

_LONG = 512  # No buffer may grow with the square of an axis that can be this long.
# Winograd's tiles are larger than their tensor. Beyond this they are not held whole.
_MAX_TILE_BYTES = 256 * 2**20
_MAX_TILE_SLICE_BYTES = 8 * 2**20


class Chain(NamedTuple):
    kernels: Sequence[Kernel]
    common_axes: Sequence[CommonAxis]
    internal: Set[Buffer]  # what no other kernel reads


class Merit(NamedTuple):
    """Bounds on memory are constraints: the time decides only among those that meet as many."""

    bounds_met: int
    slots_saved: float


class Slicing(NamedTuple):
    merit: Merit
    common_axes: Sequence[CommonAxis]
    block: int


class _Touch(NamedTuple):
    buffer: Buffer
    strides: Mapping[Symbol, int]  # in bytes
    size: float


class _Summary(NamedTuple):
    """A kernel at one choice of sizes."""

    lengths: Mapping[Symbol, int]
    touched: Sequence[_Touch]
    rows: Axes


class _Sliced(NamedTuple):
    """A kernel in all its slices. Traffic is in the bytes that arithmetic does not hide."""

    arithmetic: float
    traffic: float
    in_tiles: float
    touched: Sequence[tuple[Buffer, float, float, float]]
    """Each buffer's bytes in one slice, the time to fetch it first, and the traffic of that."""


class Slicer:
    def __init__(self, kernels: Sequence[Kernel], layouts: Layouts, options: Options) -> None:
        self._layouts, self._options, self._tuning = layouts, options, options.tuning
        self._summary = functools.cache(self._summarise)
        self._sliced = functools.cache(self._cost_in_slices)
        self._masks_by = functools.cache(masks_by)
        self._quadratic = {
            k.target.buffer.shape for k in kernels if _is_outer_product(k) or self._reads_a_cache(k)
        }

    def best(self, chain: Chain) -> Slicing | None:
        """With run-time sizes, a slicing must suit both the typical ones and larger ones."""
        is_fixed = all(a.typical is None for kernel in chain.kernels for a in kernel.axes)
        growths = (False,) if is_fixed else (False, True)
        apart = [self._apart(chain, grown) for grown in growths]
        tiles = [size for b in chain.internal if (size := _tile_bytes(b)) > _MAX_TILE_BYTES]
        best: Slicing | None = None
        for common_axes, block in self._slicings(chain):
            is_ragged = extent(common_axes[-1][0]) % block != 0
            toll = self._tuning.min_band_gain + self._tuning.ragged_band * is_ragged
            bounded = self._bounded(chain, common_axes)
            bounded += sum(_is_cut_small(size, common_axes, block) for size in tiles)
            merit = Merit(bounded, math.inf)
            for grown, whole in zip(growths, apart, strict=True):
                saved = 1 - self._together(chain, common_axes, block, grown) / whole - toll
                merit = min(merit, Merit(bounded, saved * apart[0]))
                if merit <= (best.merit if best else Merit(0, 0)):
                    break
            else:
                best = Slicing(merit, common_axes, block)
        return best

    def _slicings(self, chain: Chain) -> Iterator[tuple[list[CommonAxis], int]]:
        sizes = [dims.typical(self._layouts[k.target.buffer].size) for k in chain.kernels]
        number = max(range(len(sizes)), key=sizes.__getitem__)
        target = chain.kernels[number].target
        offset = self._layouts[target.buffer].offset(target.index)
        outer: list[CommonAxis] = []
        rows_at_a_point = 1
        for common in sorted(
            chain.common_axes, key=lambda t: -abs(stride_of(offset, t[number]) or 0)
        ):
            if self._shares_a_cache(chain, common):
                # Heads that have the same keys stay in one slice, which reads those once for all.
                if isinstance(heads := extent(common[0]), int):
                    rows_at_a_point *= heads
                    continue
                yield [*outer, common], dims.ceil_div(self._tuning.rows_of_a_cache, rows_at_a_point)
                return
            unit = math.lcm(*map(self._unit, chain.kernels, common))
            length = extent(common[0])
            limit = (
                length
                if isinstance(length, int)
                else max(usual(common[0]), self._tuning.min_grown_size) + 1
            )
            # Of a last slice within one strip, no proof could tell that the strip exists.
            widths = {
                self._unit(k, a) for k, a in zip(chain.kernels, common, strict=True) if k.strips
            }
            unproved = set() if isinstance(length, int) else widths - {1}
            blocks = (n * unit for n in self._tuning.band_blocks)
            yield from (([*outer, common], n) for n in blocks if n < limit and n not in unproved)
            outer += [common] * (unit == 1)

    def _shares_a_cache(self, chain: Chain, common: CommonAxis) -> bool:
        """Whether all points of this axis read the same keys of a cache."""
        return any(
            self._reads_a_cache(kernel) and along in self._summary(kernel, False).rows
            for kernel, along in zip(chain.kernels, common, strict=True)
        )

    def _reads_a_cache(self, kernel: Kernel) -> bool:
        if not (kernel.strips and kernel.factors and kernel.lanes):
            return False
        return bool(packed_vectors(kernel, kernel.factors[1], kernel.lanes, self._options))

    def _unit(self, kernel: Kernel, along: Symbol) -> int:
        """A block must hold whole vectors, or whole strips."""
        vectors = kernel.strips.vectors if kernel.strips else 1
        return vectors * self._options.lanes(kernel.value_dtype) if along == kernel.lanes else 1

    def _bounded(self, chain: Chain, common_axes: Sequence[CommonAxis]) -> int:
        """How many buffers no longer grow with the square of a long axis."""
        return sum(
            kernel.target.buffer in chain.internal
            and kernel.target.buffer.shape in self._quadratic
            and _long_axes(kernel, [common[number] for common in common_axes]) < 2
            for number, kernel in enumerate(chain.kernels)
        )

    def _apart(self, chain: Chain, grown: bool) -> float:
        total = 0.0
        for kernel in chain.kernels:
            summary = self._summary(kernel, grown)
            traffic = sum(size * self._resting_rate(size) for *_, size in summary.touched)
            time = self._arithmetic(kernel, summary, {}) + traffic * self._exposure(kernel)
            total += self._on_all_cores(time, self._options.target.cores * 8)
        return total

    def _together(
        self, chain: Chain, common_axes: Sequence[CommonAxis], block: int, grown: bool
    ) -> float:
        lengths = self._summary(chain.kernels[0], grown).lengths
        *outer, last = (lengths[common[0]] for common in common_axes)
        block = min(block, last)
        count = math.prod(outer) * last / block
        footprint: dict[Buffer, float] = {}
        arithmetic = first_touch = cached = in_tiles = 0.0
        for kernel, axes in zip(chain.kernels, zip(*common_axes, strict=True), strict=True):
            cost = self._sliced(kernel, axes, block, grown)
            arithmetic += cost.arithmetic
            cached += cost.traffic
            in_tiles += cost.in_tiles
            for buffer, part, fetching, fetched in cost.touched:
                if (known := footprint.get(buffer)) is None and buffer not in chain.internal:
                    first_touch += fetching
                    cached -= fetched
                if known is None or known < part:
                    footprint[buffer] = part
        rate = self._rate(sum(footprint.values()))
        time = arithmetic + first_touch + cached * rate - in_tiles * min(rate, self._tuning.l2_byte)
        if self._is_triangular(chain, common_axes[-1]):
            time -= arithmetic * max(0, 1 - max(block, self._tuning.diagonal) / last) / 2
        return self._on_all_cores(time, count)

    def _cost_in_slices(self, kernel: Kernel, axes: Axes, block: int, grown: bool) -> _Sliced:
        """Many chains have the same kernel, cut in the same way."""
        summary, exposure = self._summary(kernel, grown), self._exposure(kernel)
        cut, least_run = {**dict.fromkeys(axes, 1), axes[-1]: block}, self._tuning.min_run_bytes
        count = math.prod(summary.lengths[along] for along in axes) / block
        touched, traffic, again = [], 0.0, 0.0
        for buffer, strides, size in summary.touched:
            part, run = size, least_run
            for along in strides.keys() & cut.keys():
                part *= cut[along] / summary.lengths[along]
                run = min(run, strides[along] * cut[along])
            waste = 1 if size <= least_run * count else least_run / run
            fetching = waste * size * self._resting_rate(size) * exposure
            touched.append((buffer, part, fetching, size * exposure))
            traffic += part * count * exposure
            again += (part * count - size) * exposure
        arithmetic = self._arithmetic(kernel, summary, cut) * count
        # A tile's cost already counts its operands as coming from L2.
        return _Sliced(arithmetic, traffic, again if kernel.strips else 0, touched)

    def _is_triangular(self, chain: Chain, rows: CommonAxis) -> bool:
        """Whether `skip_masked` will shorten the slices: it must see all uses of what is masked."""
        masked = {
            kernel.target.buffer.shape
            for kernel, along in zip(chain.kernels, rows, strict=True)
            if self._options.reassociates and self._masks_by(kernel, along)
        }
        targets = (kernel.target.buffer for kernel in chain.kernels)
        return bool(masked) and all(b in chain.internal for b in targets if b.shape in masked)

    def _on_all_cores(self, time: float, tasks: float) -> float:
        """What all cores spend together, waiting included."""
        cores = self._options.target.cores
        idle = 0.1 if tasks % cores == 0 else 0.5
        busiest = time / tasks * max(1, tasks / cores + idle) if tasks >= 1 else time
        return cores * min(time, busiest + self._tuning.barrier)

    def _arithmetic(self, kernel: Kernel, summary: _Summary, cut: Mapping[Symbol, int]) -> float:
        lengths = {**summary.lengths, **cut}
        points = math.prod(lengths.values())
        if kernel.strips and kernel.lanes:
            rows, columns = math.prod(lengths[a] for a in summary.rows), lengths[kernel.lanes]
            step = costs.best_step(rows, columns, self._options, kernel.strips.vectors)
            return self._tuning.kernel_entry + step * points / (rows * columns)
        lanes = self._options.lanes(kernel.value_dtype)
        return self._tuning.kernel_entry + points * kernel.operations / lanes

    def _exposure(self, kernel: Kernel) -> float:
        return 1 - self._tuning.hidden_traffic if kernel.strips else 1

    def _rate(self, footprint: float) -> float:
        target, tuning = self._options.target, self._tuning
        if footprint <= target.l1_bytes:
            return tuning.l1_byte
        is_in_l2 = footprint <= target.l2_bytes * tuning.band_in_l2
        return tuning.l2_byte if is_in_l2 else tuning.l3_byte

    def _resting_rate(self, size: float) -> float:
        """Between kernels a buffer is spread over the cores, beside others of its size."""
        return self._rate(3 * size / self._options.target.cores)

    def _summarise(self, kernel: Kernel, grown: bool) -> _Summary:
        def of(symbol: Symbol) -> int:
            typical = symbol.typical or 1
            larger = min(max(2 * typical, self._tuning.min_grown_size), symbol.high)
            return larger if grown else typical

        def value(size: Size) -> int:
            return max(1, dims.value_of(size, of))

        lengths = {a: value(extent(a)) for a in kernel.axes + kernel.reduction_axes}
        touched = []
        for buffer, element in {e.buffer: e for e in (*kernel.reads, kernel.target)}.items():
            axes = element.symbols & lengths.keys()
            reach = math.prod(lengths[a] for a in {*axes, *(kernel.unrolled if axes else ())})
            elements = min(reach, math.prod(map(value, buffer.shape)))
            offset, itemsize = self._layouts[buffer].offset(element.index), buffer.dtype.itemsize
            strides = {
                a: itemsize * abs(stride_of(offset, a) or self._tuning.min_run_bytes) for a in axes
            }
            touched.append(_Touch(buffer, strides, float(elements * itemsize)))
        rows = exclusive_axes(kernel, *kernel.factors) if kernel.strips and kernel.factors else ()
        return _Summary(lengths, touched, rows)


def _tile_bytes(buffer: Buffer) -> int:
    return buffer.streams and in_large_call(dims.product(buffer.shape)) * buffer.dtype.itemsize


def _is_cut_small(size: int, common_axes: Sequence[CommonAxis], block: int) -> bool:
    points = math.prod(in_large_call(extent(common[0])) for common in common_axes)
    return size * block <= points * _MAX_TILE_SLICE_BYTES


def _is_long(axis: Symbol) -> bool:
    return axis.high >= _LONG


def _is_outer_product(kernel: Kernel) -> bool:
    """Whether each operand of a contraction brings an axis that may be long to the result.

    Layers do not count: they have weights, which a batch does not index.
    """
    if not kernel.factors or any(each.buffer.role is not Role.SCRATCH for each in kernel.factors):
        return False
    sides = (kernel.factors, kernel.factors[::-1])
    return all(any(map(_is_long, exclusive_axes(kernel, *s))) for s in sides)


def _long_axes(kernel: Kernel, sliced: Sequence[Symbol]) -> int:
    """How many of the result's long axes a slice holds whole."""
    return sum(_is_long(a) and a not in sliced for a in kernel.axes)
