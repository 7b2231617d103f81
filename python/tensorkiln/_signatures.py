from collections.abc import Callable
from typing import NoReturn

from tensorkiln._errors import UnknownSignatureError
from tensorkiln._native import Model, Signature


class Signatures(dict[str, Signature]):
    """A dict whose KeyError tells which keys there are."""

    def __missing__(self, name: str) -> NoReturn:
        hint = (
            f"its signatures are: {', '.join(self)}"
            if self
            else "it has none, so call its functions or use `model.run`"
        )
        raise UnknownSignatureError(f'the model has no signature "{name}"; {hint}')


def load_model(origin: Callable[[], Model]) -> Model:
    """What unpickling a model calls."""
    return origin()


def load_signature(origin: Callable[[], Model], name: str) -> Signature:
    """What unpickling a signature calls."""
    return origin().signatures[name]
