"""The model file: an ``.npz`` archive of arrays, with a JSON header that says where they belong.

A model describes itself as a tree of numbers, text, lists, dictionaries, arrays and other
models. The header holds that tree, with ``{"$array": key}`` in place of each array and
``{"$model": class name, "content": tree}`` in place of each model.
"""

import dataclasses
import json
import os
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, Self

import numpy as np

from tapwise.core.atomic import replacing
from tapwise.core.errors import ModelFileError
from tapwise.core.signals import Array

FORMAT = "tapwise model"
FORMAT_VERSION = 1


class Saveable(ABC):
    """A model that `save` can write and ``tapwise.load`` can open."""

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the model, with all it has learned, replacing any file at `path` atomically."""
        arrays: dict[str, Any] = {}
        header = {"format": FORMAT, "version": FORMAT_VERSION, "model": _encode(self, arrays)}
        with replacing(path) as scratch, scratch.open("wb") as file:
            np.savez(file, header=json.dumps(header), **arrays)

    @abstractmethod
    def _export(self) -> dict[str, Any]:
        """The model as a tree. Tuples come back as lists and dataclasses as dictionaries."""

    @classmethod
    @abstractmethod
    def _restore(cls, content: dict[str, Any]) -> Self:
        """Rebuild a model from its tree, raising any error if the tree makes no sense.

        Compiled loops do not check bounds, so shapes and stored indices must be checked here.
        """


def read_model(path: str | os.PathLike[str], find_class: Callable[[str], object]) -> Any:
    """Open a model file. `find_class` gives the public object of a name, or None."""
    with Path(path).open("rb") as file:
        try:
            with np.lib.npyio.NpzFile(file, allow_pickle=False) as archive:
                arrays = dict(archive)
            header = _read_header(arrays)
            model = _decode(header["model"], arrays, find_class)
            if not isinstance(model, Saveable):
                raise ValueError("it holds no model")
        except ModelFileError as problem:
            raise ModelFileError(f"{path} {problem}") from None
        except Exception as problem:  # zipfile, NumPy, JSON and _restore each have their own kinds
            raise ModelFileError(
                f"{path} is damaged or is not a tapwise model ({problem}); "
                "restore it from a copy or save the model again"
            ) from problem
    return model


def _read_header(arrays: Mapping[str, Array]) -> dict[str, Any]:
    header = json.loads(str(arrays["header"])) if "header" in arrays else None
    if not isinstance(header, dict) or header.get("format") != FORMAT:
        raise ModelFileError("is not a tapwise model; load() opens files written by save()")
    if header["version"] > FORMAT_VERSION:
        raise ModelFileError(
            f"has format version {header['version']}, which is newer than the {FORMAT_VERSION} "
            "that this tapwise reads; upgrade tapwise"
        )
    return header


def _encode(node: Any, arrays: dict[str, Array]) -> Any:
    if isinstance(node, Saveable):
        kind = type(node)
        if not kind.__module__.startswith("tapwise."):
            raise TypeError(f"{kind.__name__} is not a class of tapwise; use pickle to store it")
        return {"$model": kind.__name__, "content": _encode(node._export(), arrays)}
    if isinstance(node, np.ndarray):
        if node.dtype.hasobject:
            raise TypeError("an array of Python objects cannot be saved; export it as a list")
        key = f"array{len(arrays)}"
        arrays[key] = node
        return {"$array": key}
    if dataclasses.is_dataclass(node):
        node = fields_of(node)
    if isinstance(node, dict):
        return {name: _encode(value, arrays) for name, value in node.items()}
    if isinstance(node, list | tuple):
        return [_encode(value, arrays) for value in node]
    return node.item() if isinstance(node, np.generic) else node


def _decode(node: Any, arrays: Mapping[str, Array], find_class: Callable[[str], object]) -> Any:
    if isinstance(node, list):
        return [_decode(value, arrays, find_class) for value in node]
    if not isinstance(node, dict):
        return node
    if "$array" in node:
        return arrays[node["$array"]]
    if "$model" in node:
        kind = find_class(node["$model"])
        if not (isinstance(kind, type) and issubclass(kind, Saveable)):
            raise ModelFileError(
                f"holds a {node['$model']!r}, which this tapwise does not have; "
                "if a newer tapwise wrote it, upgrade"
            )
        return kind._restore(_decode(node["content"], arrays, find_class))
    return {name: _decode(value, arrays, find_class) for name, value in node.items()}


def fields_of(instance: Any) -> dict[str, Any]:
    """The fields of a dataclass by name, not copied."""
    return {field.name: getattr(instance, field.name) for field in dataclasses.fields(instance)}


def conform(values: Any, template: Any, *, grows: bool = False) -> Any:
    """Return `values` in the form of `template`: its dataclasses, its types, its array shapes.

    This checks a state read from a file, and widens a state to a new precision. The arrays of a
    dataclass field declared with ``metadata={"grows": True}`` may differ in size.
    """
    if dataclasses.is_dataclass(template) and not isinstance(template, type):
        given = values if isinstance(values, dict) else fields_of(values)
        changes = {
            field.name: conform(
                given[field.name],
                getattr(template, field.name),
                grows=field.metadata.get("grows", grows),
            )
            for field in dataclasses.fields(template)
        }
        return dataclasses.replace(template, **changes)
    if isinstance(template, np.ndarray):
        if values.ndim != template.ndim or not (grows or values.shape == template.shape):
            raise ValueError(f"an array has shape {values.shape} in place of {template.shape}")
        return values.astype(template.dtype, order="C", casting="safe")
    if isinstance(template, list):
        return [conform(*pair, grows=grows) for pair in zip(values, template, strict=True)]
    if type(values) is not type(template):
        raise ValueError(
            f"a {type(values).__name__} stands in place of a {type(template).__name__}"
        )
    return values
