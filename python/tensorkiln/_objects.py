"""A model's modules, functions and variables, as `tf.saved_model.load` gives them."""

from collections.abc import Callable
from contextlib import suppress
from typing import TYPE_CHECKING, Any

from tensorkiln._errors import InvalidArgumentError, NotCallableError, UnknownAttributeError, UnsupportedError
from tensorkiln._native import Model, _Node

if TYPE_CHECKING:
    from pathlib import Path

    from numpy.typing import ArrayLike, DTypeLike, NDArray

# A saved list leaves out its plain values, so its length is only as a file says.
_MAX_LIST_LENGTH = 1 << 20


class Object:
    """A module, a layer or any other object that was saved. It has no names of its own, so it hides none."""

    def __init__(self, node: _Node) -> None:
        self.__node__ = node

    def __getattr__(self, name: str) -> Any:
        try:
            value = _wrap(self.__node__.attribute(name), {})
        except InvalidArgumentError as error:
            raise UnknownAttributeError(str(error)) from None
        return self.__dict__.setdefault(name, value)

    def __setattr__(self, name: str, value: Any) -> None:
        if name != "__node__":
            raise UnknownAttributeError(f'cannot set "{name}": to change a variable, call its `assign`')
        self.__dict__[name] = value

    def __dir__(self) -> list[str]:
        return list({*dir(type(self)), *(name for name, _ in self.__node__.attributes())})

    def __reduce__(self) -> tuple[Any, ...]:
        return load_object, (self.__node__.origin, self.__node__.path)

    def __repr__(self) -> str:
        return f"<Object {self.__node__.path or 'root'}>"


class Function(Object):
    """A `tf.function`, or an object that has one as its `__call__`."""

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        return self.__node__.call(args, kwargs)

    def __repr__(self) -> str:
        return f"<Function {self.__node__.describe_function()}>"


class Variable(Object):
    """A `tf.Variable`. The model's functions and signatures see what is assigned to it."""

    @property
    def name(self) -> str:
        return self.__node__.describe_variable()[0]

    @property
    def dtype(self) -> str | None:
        """TensorFlow's name for the type, such as "float32"."""
        return self.__node__.describe_variable()[1].dtype

    @property
    def shape(self) -> tuple[int | None, ...] | None:
        """As it was declared: None where any size will do."""
        return self.__node__.describe_variable()[1].shape

    @property
    def trainable(self) -> bool:
        return self.__node__.describe_variable()[2]

    def numpy(self) -> "NDArray[Any]":
        """A copy of its present value."""
        return self.__node__.read()

    def assign(self, value: "ArrayLike") -> "Variable":
        self.__node__.assign(value)
        return self

    def __array__(self, dtype: "DTypeLike | None" = None, copy: bool | None = None) -> "NDArray[Any]":
        if copy is False:
            raise InvalidArgumentError("a variable cannot be read without a copy")
        return self.numpy() if dtype is None else self.numpy().astype(dtype)

    def __repr__(self) -> str:
        return f"<Variable {self.__node__.path} {self.dtype} {self.shape}>"


class Asset(Object):
    """A `tf.saved_model.Asset`."""

    @property
    def asset_path(self) -> "Path":
        return self.__node__.asset_path()

    def __fspath__(self) -> str:
        return str(self.asset_path)


def _wrap(node: _Node, containers: dict[_Node, Any]) -> Any:
    """`containers` has those that are made already, since one may be reached many times, or hold itself."""
    if node in containers:
        return containers[node]
    kind, children = node.kind, dict(node.attributes())
    if kind == "dict":
        containers[node] = {}
        containers[node].update((key, _wrap(child, containers)) for key, child in children.items())
    elif kind in ("list", "tuple"):
        by_position = {int(key): child for key, child in children.items() if key.isdecimal() and len(key) < 10}
        length = max(by_position, default=-1) + 1
        if length > _MAX_LIST_LENGTH:
            raise UnsupportedError(f'"{node.path}" has {length} items; the limit is {_MAX_LIST_LENGTH}')
        items = containers[node] = [None] * length
        for position, child in by_position.items():
            items[position] = _wrap(child, containers)
        if kind == "tuple":
            containers[node] = tuple(items)
    else:
        plain = Function if "__call__" in children else Object
        return {"function": Function, "variable": Variable, "asset": Asset}.get(kind, plain)(node)
    return containers[node]


def load_object(origin: Callable[[], Model], path: str) -> Any:
    """What unpickling an object calls."""
    return _wrap(_Node(origin, path), {})


def function_of(model: Model) -> Function:
    """What calling a model calls."""
    try:
        root = model.root
        if not isinstance(root, Function):
            root.__node__.describe_function()
    except InvalidArgumentError as error:
        hint = f"; its signatures are: {', '.join(model.signatures)}" if model.signatures else ""
        raise NotCallableError(f"{error}{hint}") from None
    return root  # type: ignore[no-any-return]


def attribute_of(model: Model, name: str) -> Any:
    # Python and its libraries probe for special methods, which need not read the model's objects.
    if name.startswith("__") and name.endswith("__"):
        raise AttributeError(f"'Model' object has no attribute {name!r}")
    try:
        root = model.root
    except InvalidArgumentError as error:
        raise UnknownAttributeError(f'the model has no attribute "{name}": {error}') from None
    return getattr(root, name)


def names_of(model: Model) -> list[str]:
    names = set(dir(Model))
    with suppress(InvalidArgumentError):
        names.update(name for name in dir(model.root) if not name.startswith("__"))
    return list(names)
