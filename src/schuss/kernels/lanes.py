"""Write LLVM code that works on whole vector registers.

Numba leaves vectorising to LLVM's heuristics, which give up on `exp` and `log`, on short rows and on tiles of
a matrix product. With explicit vector types none of that is left to chance, on any processor.
"""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import cache, partial
from typing import Any, NamedTuple

from llvmlite import binding, ir
from numba.core import cgutils, config

I32, I64, DOUBLE = ir.IntType(32), ir.IntType(64), ir.DoubleType()
_STORED = {
    "float64": DOUBLE,
    "float32": ir.FloatType(),
    "float16": ir.IntType(16),
    "bfloat16": ir.IntType(16),
}
BYTES = {"float64": 8, "float32": 4, "float16": 2, "bfloat16": 2}
_REBIAS = (127 - 15) << 23  # what float32 adds to an exponent beyond what float16 does
PADDING = 16
IS_X86 = binding.get_process_triple().startswith("x86")


class Registers(NamedTuple):
    width: int
    """In bytes."""
    number: int


@cache
def _features() -> list[str]:
    features = config.CPU_FEATURES  # type: ignore[attr-defined]
    return (binding.get_host_cpu_features().flatten() if features is None else features).split(",")


def has_bfloat16_products() -> bool:
    """Whether the processor multiplies bfloat16 itself. Where it does not, float32 is far faster."""
    return "+avx512bf16" in _features()


def has_matrix_unit() -> bool:
    """Whether the processor may have a unit for whole products, like Intel's AMX. Only libraries use it."""
    return not IS_X86 or "+amx-bf16" in _features()


def has_multiply_add() -> bool:
    """Whether a·b + c is known to be rounded only once."""
    return "+fma" in _features()


def _converts_float16() -> bool:
    """Where the processor does not, LLVM calls a library that Numba does not link."""
    return not IS_X86 or "+f16c" in _features()


@cache
def registers() -> Registers:
    """The vector registers of the processor that Numba compiles for."""
    features = _features()
    if "+avx512f" in features:
        return Registers(64, 32)
    if "+avx" in features:
        return Registers(32, 16)
    return Registers(16, 16 if IS_X86 else 32)


def padded(size: int) -> int:
    """Round a number of elements up so that what follows starts on a cache line."""
    return -(-size // PADDING) * PADDING


def integer(value: int | ir.Value) -> ir.Value:
    return I64(value) if isinstance(value, int) else value


def least(builder: ir.IRBuilder, a: ir.Value, b: int | ir.Value) -> ir.Value:
    return builder.select(builder.icmp_signed("<", a, integer(b)), a, integer(b))


@contextmanager
def counting(builder: ir.IRBuilder, start: int | ir.Value, stop: ir.Value, step: int | ir.Value) -> Iterator[ir.Value]:
    """A loop like `for i in range(start, stop, step)`."""
    with cgutils.for_range_slice(builder, integer(start), stop, integer(step), intp=I64) as (index, _):
        yield index


def call(builder: ir.IRBuilder, name: str, result: ir.Type, args: Sequence[ir.Value]) -> ir.Value:
    """Call an LLVM intrinsic or an external function."""
    kind = ir.FunctionType(result, [arg.type for arg in args])
    return builder.call(cgutils.get_or_insert_function(builder.module, kind, name), args)


def pointer(builder: ir.IRBuilder, address: ir.Value, kind: ir.Type, index: int | ir.Value = 0) -> ir.Value:
    """The pointer to element `index` of an array that starts at an integer address."""
    return builder.gep(builder.inttoptr(address, kind.as_pointer()), [integer(index)])


class Lanes:
    """Arithmetic on vectors of `count` floats, or with a count of 1 on single floats."""

    def __init__(self, builder: ir.IRBuilder, precision: str, count: int) -> None:
        self.builder, self.precision, self.count = builder, precision, count
        self.element = _STORED[precision]
        self.type = self.of(self.element)

    @classmethod
    def filling(cls, builder: ir.IRBuilder, precision: str, number: int = 1) -> "Lanes":
        """Vectors as long as `number` registers."""
        return cls(builder, precision, number * registers().width // BYTES[precision])

    @contextmanager
    def apart(self, args: Sequence[ir.Value]) -> Iterator[tuple["Lanes", Sequence[ir.Value]]]:
        """Call a new function here, and yield the lanes and the arguments with which to write its body.

        Within one function, LLVM prepares the addresses of all branches before it takes any.
        """
        with self.function([arg.type for arg in args], "noinline") as (lanes, its_args):
            self.builder.call(lanes.builder.function, args)
            yield lanes, its_args

    @contextmanager
    def function(self, kinds: Sequence[ir.Type], inlining: str) -> Iterator[tuple["Lanes", Sequence[ir.Value]]]:
        """Like `apart`, without the call. The function is that of the new lanes' builder."""
        module = self.builder.module
        function = ir.Function(module, ir.FunctionType(ir.VoidType(), kinds), module.get_unique_name("part"))
        function.linkage = "internal"
        function.attributes.add(inlining)
        builder = ir.IRBuilder(function.append_basic_block())
        yield type(self)(builder, self.precision, self.count), function.args
        builder.ret_void()

    def of(self, element: ir.Type) -> ir.Type:
        return ir.VectorType(element, self.count) if self.count > 1 else element

    def constant(self, value: float, element: ir.Type | None = None) -> ir.Value:
        element = element or self.element
        return ir.Constant(self.of(element), [element(value)] * self.count if self.count > 1 else value)

    def splat(self, value: ir.Value) -> ir.Value:
        """Repeat a single value in every lane."""
        first = self.builder.insert_element(self.of(value.type)(ir.Undefined), value, I32(0))
        return self.builder.shuffle_vector(first, first, self.of(I32)(None))

    def add(self, a: ir.Value, b: ir.Value) -> ir.Value:
        return self.builder.fadd(a, b)

    def subtract(self, a: ir.Value, b: ir.Value) -> ir.Value:
        return self.builder.fsub(a, b)

    def multiply(self, a: ir.Value, b: ir.Value) -> ir.Value:
        return self.builder.fmul(a, b)

    def multiply_add(self, a: ir.Value, b: ir.Value, c: ir.Value) -> ir.Value:
        """a·b + c, rounded once if the processor can. LLVM itself has no leave to fuse: its choices vary by loop."""
        return self.intrinsic("fmuladd", a, b, c)

    def intrinsic(self, name: str, *args: ir.Value) -> ir.Value:
        return call(self.builder, f"llvm.{name}.{self._suffix(self.element)}", self.type, args)

    def pick(self, a: ir.Value, comparison: str, b: ir.Value, yes: ir.Value, no: ir.Value) -> ir.Value:
        """`yes if a <comparison> b else no`. A comparison with NaN fails."""
        return self.builder.select(self.builder.fcmp_ordered(comparison, a, b), yes, no)

    def nan_where(self, condition: ir.Value, value: ir.Value) -> ir.Value:
        """The NaN whose bits are all set takes only an `or`."""
        ones = self.constant(-1, ir.IntType(8 * BYTES[self.precision]))
        return self.builder.select(condition, self.builder.bitcast(ones, self.type), value)

    def abreast(self, vector: ir.Value) -> ir.Value:
        """The same vector, with all of its registers computed before any of them is used.

        To save registers, LLVM would take each through a whole series in turn, where every operation waits for the
        last. It cannot see through assembly, even if that is empty.
        """
        builder, each = self.builder, registers().width // BYTES[self.precision]
        number = self.count // each
        if number < 2 or not IS_X86:
            return vector
        parts = [self._shuffled(vector, vector, range(i * each, (i + 1) * each)) for i in range(number)]
        kinds = [part.type for part in parts]
        in_place = ",".join(["=v"] * number + [*map(str, range(number))])  # each output is its input's register
        held = builder.asm(ir.FunctionType(ir.LiteralStructType(kinds), kinds), "", in_place, parts, side_effect=False)
        for i in range(number):
            part, every = builder.extract_value(held, i), range(self.count)
            repeated = self._shuffled(part, part, [lane % each for lane in every])
            vector = self._shuffled(vector, repeated, [lane + self.count * (lane // each == i) for lane in every])
        return vector

    def total(self, vector: ir.Value) -> ir.Value:
        return self.fold(vector, self.builder.fadd)

    def fold(self, vector: ir.Value, combine: Callable[[ir.Value, ir.Value], ir.Value]) -> ir.Value:
        """Combine the lanes by halves, down to one."""
        for count in (self.count >> halvings for halvings in range(1, self.count.bit_length())):
            vector = combine(*(self._shuffled(vector, vector, range(start, start + count)) for start in (0, count)))
        return self.builder.extract_element(vector, I32(0))

    def first(self, number: ir.Value) -> ir.Value:
        """The mask of the first `number` lanes."""
        number = self.builder.trunc(least(self.builder, number, self.count), I32)
        positions = self.of(I32)([I32(lane) for lane in range(self.count)])
        return self.builder.icmp_signed("<", positions, self.splat(number))

    def last_whole(self, start: int | ir.Value, stop: ir.Value) -> ir.Value:
        """Where the last whole vector between start and stop ends."""
        return self.builder.sub(stop, self.builder.urem(self.builder.sub(stop, integer(start)), I64(self.count)))

    def sweep(self, stop: ir.Value, body: Callable[[ir.Value, Any], None]) -> None:
        """Write `body(index, mask)` for each whole vector up to stop, then for the rest with a mask."""
        whole = self.last_whole(0, stop)
        with counting(self.builder, 0, whole, self.count) as index:
            body(index, None)
        with self.builder.if_then(self.builder.icmp_signed("<", whole, stop)):
            body(whole, self.first(self.builder.sub(stop, whole)))

    def load(self, address: ir.Value, index: int | ir.Value, mask: Any = None, dtype: str = "") -> ir.Value:
        """Read a vector that is stored as `dtype`. Masked-out lanes are 0, and their memory is not touched."""
        stored = _STORED[dtype or self.precision]
        kind, place = self.of(stored), self._place(address, index, stored)
        if mask is None:
            value = self.builder.load(place, align=1)
        else:
            value = call(
                self.builder,
                f"llvm.masked.load.{self._suffix(stored)}.p0",
                kind,
                [place, I32(1), mask, kind(None)],
            )
        return self.widen(value, dtype)

    def store(
        self, value: ir.Value, address: ir.Value, index: int | ir.Value, mask: Any = None, dtype: str = ""
    ) -> None:
        stored = _STORED[dtype or self.precision]
        value, place = self.narrow(value, dtype), self._place(address, index, stored)
        if mask is None:
            self.builder.store(value, place, align=1)
        else:
            call(
                self.builder,
                f"llvm.masked.store.{self._suffix(stored)}.p0",
                ir.VoidType(),
                [value, place, I32(1), mask],
            )

    def prefetch(self, address: ir.Value, index: ir.Value, dtype: str = "") -> None:
        """Ask for the memory of the vector at an index. It need not exist."""
        size = BYTES[dtype or self.precision]
        for offset in range(0, self.count * size, 64):
            byte = self.builder.add(self.builder.mul(index, I64(size)), I64(offset))
            place = pointer(self.builder, address, ir.IntType(8), byte)
            call(self.builder, "llvm.prefetch.p0", ir.VoidType(), [place, I32(0), I32(3), I32(1)])

    def widen(self, value: ir.Value, dtype: str) -> ir.Value:
        """Turn the bits of half-precision floats into float32."""
        builder = self.builder
        if dtype == "float16" and not _converts_float16():
            return self._widen_float16(builder.zext(value, self.of(I32)))
        if dtype == "float16":
            return builder.fpext(builder.bitcast(value, self.of(ir.HalfType())), self.type)
        if dtype == "bfloat16":
            return builder.bitcast(builder.shl(builder.zext(value, self.of(I32)), self.constant(16, I32)), self.type)
        return value

    def narrow(self, value: ir.Value, dtype: str) -> ir.Value:
        """Round float32 to the bits of half-precision floats, to the nearest, and to even on a tie."""
        builder, short = self.builder, self.of(ir.IntType(16))
        if dtype == "float16" and not _converts_float16():
            return builder.trunc(self._narrow_float16(value), short)
        if dtype == "float16":
            return builder.bitcast(builder.fptrunc(value, self.of(ir.HalfType())), short)
        if dtype == "bfloat16":
            rounded = self._round_off(builder.bitcast(value, self.of(I32)), 16)
            return builder.trunc(self.pick(value, "==", value, rounded, self.constant(0x7FC0, I32)), short)
        return value

    def _widen_float16(self, bits: ir.Value) -> ir.Value:
        """No float32 on the way is subnormal, here or in `_narrow_float16`, since a step counts those as 0."""
        builder, word = self.builder, partial(self.constant, element=I32)
        size = builder.and_(bits, word(0x7FFF))
        rebias = builder.select(builder.icmp_signed("<", size, word(0x7C00)), word(_REBIAS), word(2 * _REBIAS))
        normal = builder.bitcast(builder.add(builder.shl(size, word(13)), rebias), self.type)
        subnormal = self.multiply(builder.sitofp(size, self.type), self.constant(2**-24))
        result = builder.select(builder.icmp_signed("<", size, word(0x400)), subnormal, normal)
        return self.intrinsic("copysign", result, builder.bitcast(builder.shl(bits, word(16)), self.type))

    def _narrow_float16(self, value: ir.Value) -> ir.Value:
        builder, word = self.builder, partial(self.constant, element=I32)
        size, bits = self.intrinsic("fabs", value), partial(builder.bitcast, typ=self.of(I32))
        normal = self._round_off(builder.sub(bits(size), word(_REBIAS)), 13)
        # Above 0.5, float32 has the spacing of subnormal float16, so the addition rounds.
        subnormal = builder.sub(bits(self.add(size, self.constant(0.5))), bits(self.constant(0.5)))
        result = self.pick(size, "<", self.constant(2**-14), subnormal, normal)
        result = self.pick(size, "<", self.constant(2**16), result, word(0x7C00))
        result = self.pick(size, "==", size, result, word(0x7E00))
        return builder.or_(result, builder.and_(builder.lshr(bits(value), word(16)), word(0x8000)))

    def _round_off(self, bits: ir.Value, number: int) -> ir.Value:
        """Drop the lowest bits, rounding to the nearest, and to even on a tie."""
        builder, word = self.builder, partial(self.constant, element=I32)
        odd = builder.and_(builder.lshr(bits, word(number)), word(1))
        return builder.lshr(builder.add(builder.add(bits, odd), word(2 ** (number - 1) - 1)), word(number))

    def _shuffled(self, a: ir.Value, b: ir.Value, lanes: Sequence[int]) -> ir.Value:
        return self.builder.shuffle_vector(a, b, ir.VectorType(I32, len(lanes))([*map(I32, lanes)]))

    def _place(self, address: ir.Value, index: int | ir.Value, stored: ir.Type) -> ir.Value:
        return self.builder.bitcast(pointer(self.builder, address, stored, index), self.of(stored).as_pointer())

    def _suffix(self, element: ir.Type) -> str:
        return (f"v{self.count}" if self.count > 1 else "") + element.intrinsic_name
