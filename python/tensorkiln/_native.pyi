from collections.abc import Callable, Mapping, Sequence
from os import PathLike
from typing import Any, Literal, NoReturn, Protocol, final

from numpy.typing import ArrayLike, DTypeLike, NDArray

__all__ = [
    "Channel",
    "DeviceTensor",
    "Model",
    "Signature",
    "TensorSpec",
    "__version__",
    "_pjrt_api",
    "_resume",
    "_run_command",
    "devices",
    "load",
    "registered_ops",
]
__version__: str

def load(
    path: str | PathLike[str],
    device: str = "cpu",
    threads: int | None = None,
    *,
    tags: str | Sequence[str] | None = None,
    allow_folders: Sequence[str | PathLike[str]] = ...,
    placement: Literal["ignore", "graph"] = "ignore",
    strict: bool = False,
    tf32: bool = False,
    channel_timeout: float | None = None,
    timeout: float | None = None,
    max_memory: float | None = None,
) -> Model: ...
def _pjrt_api(find_callback: Callable[[int], Callable[[list[bytes]], list[bytes]]]) -> object: ...
def _resume(load_again: Callable[[], Model], snapshot: bytes) -> Callable[[], Model]: ...
def _run_command(arguments: Sequence[str]) -> int: ...
def devices() -> list[str]: ...
def registered_ops(device: str) -> list[str]: ...

class _DLPack(Protocol):
    def __dlpack__(self) -> Any: ...

@final
class DeviceTensor:
    @property
    def dtype(self) -> str: ...
    @property
    def shape(self) -> tuple[int, ...]: ...
    @property
    def device(self) -> str: ...
    def numpy(self) -> NDArray[Any]: ...
    def __array__(self, dtype: DTypeLike | None = None, copy: bool | None = None) -> NDArray[Any]: ...
    def __dlpack__(self, **options: Any) -> Any: ...
    def __dlpack_device__(self) -> tuple[int, int]: ...

@final
class Channel:
    def send(self, value: ArrayLike) -> None: ...
    def recv(self) -> NDArray[Any]: ...

@final
class Model:
    @property
    def _load_again(self) -> Callable[..., Model]: ...
    @property
    def signatures(self) -> Mapping[str, Signature]: ...
    def run(
        self,
        fetches: Sequence[str] = (),
        feeds: Mapping[str, ArrayLike] | None = None,
        targets: Sequence[str] = (),
    ) -> list[NDArray[Any]]: ...
    def run_on_device(
        self,
        fetches: Sequence[str] = (),
        feeds: Mapping[str, ArrayLike] | None = None,
        targets: Sequence[str] = (),
    ) -> list[DeviceTensor]: ...
    def to_device(self, value: ArrayLike | _DLPack, device: str | None = None) -> DeviceTensor: ...
    def channel(self, name: str) -> Channel: ...
    def save_checkpoint(self, prefix: str | PathLike[str]) -> None: ...

@final
class Signature:
    @property
    def name(self) -> str: ...
    @property
    def inputs(self) -> dict[str, TensorSpec]: ...
    @property
    def outputs(self) -> dict[str, TensorSpec]: ...
    def __call__(self, /, *args: NoReturn, **inputs: ArrayLike) -> dict[str, NDArray[Any]]: ...
    def on_device(self, /, **inputs: ArrayLike) -> dict[str, DeviceTensor]: ...

@final
class TensorSpec:
    @property
    def dtype(self) -> str | None: ...
    @property
    def shape(self) -> tuple[int | None, ...] | None: ...
