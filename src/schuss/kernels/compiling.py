"""Compile with Numba, keeping the machine code between processes wherever a folder can be written."""

import ctypes
import inspect
import pickle
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import cache, wraps
from hashlib import sha256
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

import numba
from llvmlite import ir
from numba import extending
from numba.core import caching, sigutils
from numba.core.ccallback import CFunc
from numba.core.compiler_lock import global_compiler_lock
from numba.core.registry import cpu_target

# Without the reference counts on arrays, small networks train markedly faster. Such code cannot allocate.
OPTIONS: dict[str, Any] = {"error_model": "numpy", "_nrt": False}

# Numba's own annotations describe calls from Python, not from compiled code.
intrinsic: Any = extending.intrinsic
_njit: Any = numba.njit

Built = TypeVar("Built")
Writer = Callable[[ir.IRBuilder, Sequence[ir.Value]], None]


def once[Built](build: Callable[..., Built]) -> Callable[..., Built]:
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


class MachineFunction(NamedTuple):
    address: int
    ctypes: Callable[..., None]
    library: Any
    """Keeps the code alive."""


def machine_function(name: str, arity: int, write: Writer) -> MachineFunction:
    """Compile a C function of integers and addresses, whose body `write(builder, arguments)` gives in LLVM.

    `name` must tell it from every other such function. It is compiled anew after an edit beside or above `write`,
    which is a function, a method or a `partial`. It goes straight to Numba's code generator: as a Numba function it
    would be compiled twice, the second time within its wrapper.
    """

    def stand_in() -> None:
        """Tells Numba's cache where the code belongs."""

    files, generator = _cache_for(stand_in, name, getattr(write, "func", write)), cpu_target.target_context.codegen()
    files, symbol, key = getattr(files, "_cache_file", None), stand_in.__qualname__, generator.magic_tuple()
    with global_compiler_lock:
        if saved := files and files.load(key):
            library = generator.unserialize_library(saved)
        else:
            library = generator.create_library(symbol)
            library.enable_object_caching()
            module = library.create_ir_module(symbol)
            function = ir.Function(module, ir.FunctionType(ir.VoidType(), [ir.IntType(64)] * arity), symbol)
            write(builder := ir.IRBuilder(function.append_basic_block()), function.args)
            builder.ret_void()
            library.add_ir_module(module)
            library.finalize()
            if files:
                files.save(key, library.serialize_using_object_code())
        address = library.get_pointer_to_function(symbol)
    return MachineFunction(address, ctypes.CFUNCTYPE(None, *[ctypes.c_int64] * arity)(address), library)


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
        with suppress(OSError):  # the folder has gone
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
        with suppress(OSError):  # the disk may be full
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
