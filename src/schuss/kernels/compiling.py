"""Compile with Numba, keeping the machine code between processes wherever a folder can be written."""

import inspect
import pickle
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import cache, wraps
from hashlib import sha256
from pathlib import Path
from typing import Any, TypeVar

import numba
from llvmlite import ir
from numba import extending, types
from numba.core import caching, cgutils, sigutils
from numba.core.ccallback import CFunc
from numba.core.compiler_lock import global_compiler_lock

# Without the reference counts on arrays, small networks train markedly faster. Such code cannot allocate.
OPTIONS: dict[str, Any] = {"error_model": "numpy", "_nrt": False}

# Numba's own annotations describe calls from Python, not from compiled code.
intrinsic: Any = extending.intrinsic
_njit: Any = numba.njit

Built = TypeVar("Built")
Writer = Callable[[ir.IRBuilder, Sequence[ir.Value]], None]


def once(build: Callable[..., Built]) -> Callable[..., Built]:
    """Like `functools.cache`, but threads that ask at the same time wait for one compilation."""
    built: dict[tuple[Any, ...], Built] = {}

    @wraps(build)
    def get(*args: Any) -> Built:
        if args not in built:
            with global_compiler_lock:
                if args not in built:
                    built[args] = build(*args)
        return built[args]

    return get


def compiled(function: Callable[..., Any], signature: Any) -> Any:
    """Compile a function that Python calls, and that runs without the interpreter's lock."""
    code = _njit(nogil=True, no_cfunc_wrapper=True, **OPTIONS)(function)
    code._cache = _cache_for(function, function.__name__, function)
    code.compile(signature)
    code.disable_compile()
    return code


def c_function(function: Callable[..., Any], signature: Any) -> Any:
    """Compile a function that C can call. It has an `address`, and `ctypes` calls it from Python."""
    return _c_function(function, signature, function.__name__, function)


def inner(function: Callable[..., Any]) -> Any:
    """Mark a function that only compiled code calls."""
    return _njit(no_cpython_wrapper=True, no_cfunc_wrapper=True, **OPTIONS)(function)


def machine_function(name: str, arity: int, write: Writer) -> Any:
    """Compile a C function of integers and addresses, whose body `write(builder, arguments)` gives in LLVM.

    `name` must tell it from every other such function. It is compiled anew after an edit beside or above `write`,
    which is a function, a method or a `partial`.
    """

    @intrinsic
    def body(_: Any, arguments: Any) -> Any:
        def generate(context: Any, builder: ir.IRBuilder, signature: Any, args: Sequence[ir.Value]) -> None:
            write(builder, cgutils.unpack_tuple(builder, args[0]))

        return types.void(arguments), generate

    # A C function cannot take *args. The body is a global, because Numba keys its cache by the closure and
    # an intrinsic differs in each process.
    names = "".join(f"a{i}, " for i in range(arity))
    code = compile(f"lambda {names}: body(({names}))", __file__, "eval")
    function = eval(code, {"body": body, "__name__": __name__})
    return _c_function(function, types.void(*[types.int64] * arity), name, getattr(write, "func", write))


def _c_function(function: Any, signature: Any, name: str, source: Callable[..., Any]) -> Any:
    code: Any = CFunc(function, sigutils.normalize_signature(signature), {}, dict(OPTIONS))
    code._cache = _cache_for(function, name, source)
    code.compile()
    return code


def _cache_for(function: Any, name: str, source: Callable[..., Any]) -> Any:
    # Numba watches only the function's own file. This name changes with any file here, or beside or above `source`.
    package, folders = Path(__file__).parents[1], Path(inspect.getfile(source)).parents
    above = [folder for folder in folders[1:] if package in folder.parents]
    function.__qualname__ = f"{name}_{_digest(Path(__file__).parent, folders[0], *above)}"
    try:
        return _Cache(function)
    except (RuntimeError, OSError):  # nowhere to write
        return caching.NullCache()


class _Cache(caching.FunctionCache):
    def __init__(self, function: Any) -> None:
        super().__init__(function)
        self._cache_file = _Files(self.cache_path, self._impl.filename_base, self._impl.locator.get_source_stamp())

    def save_overload(self, sig: Any, data: Any) -> None:
        with suppress(OSError):  # the disk is full
            super().save_overload(sig, data)


class _Files(caching.IndexDataCacheFile):
    """One file for each key, which starts with a checksum. A damaged file counts as missing.

    Numba's own files are numbered in an index, so two processes can give one number to different machine code.
    Its key holds the signature, and the processor with its features.
    """

    def load(self, key: Any) -> Any:
        with suppress(OSError):
            checksum, _, content = self._path(key).read_bytes().partition(b" ")
            if checksum == self._checksum(content):
                caching._cache_log("[cache] data loaded from %s", self._path(key))
                return pickle.loads(content)
        return None

    def save(self, key: Any, data: Any) -> None:
        content = self._dump(data)
        with self._open_for_write(self._path(key)) as file:
            file.write(self._checksum(content) + b" " + content)
        caching._cache_log("[cache] data saved to %s", self._path(key))

    def _path(self, key: Any) -> Path:
        digest = sha256(repr((key, numba.__version__)).encode()).hexdigest()[:12]
        return Path(self._index_path).with_suffix(f".{digest}.nbc")

    def _checksum(self, content: bytes) -> bytes:
        return sha256(repr(self._source_stamp).encode() + content).hexdigest().encode()


@cache
def _digest(*folders: Path) -> str:
    sources = [path.read_bytes() for folder in folders for path in sorted(folder.glob("*.py"))]
    return sha256(b"".join(sources)).hexdigest()[:12]
