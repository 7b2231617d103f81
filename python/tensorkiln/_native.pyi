from collections.abc import Mapping, Sequence
from os import PathLike
from typing import Any, NoReturn, final

from numpy.typing import ArrayLike, NDArray

__all__ = ["Model", "Signature", "TensorSpec", "__version__", "load"]
__version__: str

def load(
    path: str | PathLike[str],
    device: str = "cpu",
    threads: int | None = None,
    *,
    tags: str | Sequence[str] | None = None,
    allow_folders: Sequence[str | PathLike[str]] = ...,
) -> Model: ...

@final
class Model:
    @property
    def signatures(self) -> Mapping[str, Signature]: ...
    def run(
        self,
        fetches: Sequence[str] = (),
        feeds: Mapping[str, ArrayLike] | None = None,
        targets: Sequence[str] = (),
    ) -> list[NDArray[Any]]: ...

@final
class Signature:
    @property
    def name(self) -> str: ...
    @property
    def inputs(self) -> dict[str, TensorSpec]: ...
    @property
    def outputs(self) -> dict[str, TensorSpec]: ...
    def __call__(self, /, *args: NoReturn, **inputs: ArrayLike) -> dict[str, NDArray[Any]]: ...

@final
class TensorSpec:
    @property
    def dtype(self) -> str | None: ...
    @property
    def shape(self) -> tuple[int | None, ...] | None: ...
