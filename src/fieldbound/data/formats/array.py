"""Readers for NumPy, HDF5, MATLAB and BART arrays. Nothing is unpickled."""

import zipfile
from collections.abc import Iterator, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from fieldbound.data.formats.loaded_array import (
    LoadedArray,
    VariableSelector,
    check_size,
    mark_missing,
)
from fieldbound.errors import InputError

BART_DIMENSION_COUNT = 16
MATLAB_NUMERIC_CLASSES = frozenset(
    ["double", "single", "logical", "sparse"]
    + [f"{kind}{bits}" for kind in ("int", "uint") for bits in (8, 16, 32, 64)]
)


def read_npy(path: Path) -> LoadedArray:
    """Read an NPY file."""
    array = np.lib.format.open_memmap(path, mode="r")
    check_size(array.shape)
    return LoadedArray(np.array(array))


def read_npz(path: Path, selector: VariableSelector) -> LoadedArray:
    """Read one array of an NPZ archive."""
    shapes = {}
    with zipfile.ZipFile(path) as archive:
        for name in archive.namelist():
            if not name.endswith(".npy"):
                continue
            with archive.open(name) as member:
                if np.lib.format.read_magic(member) == (1, 0):
                    shape, _, _ = np.lib.format.read_array_header_1_0(member)
                else:
                    shape, _, _ = np.lib.format.read_array_header_2_0(member)
            shapes[name.removesuffix(".npy")] = shape
    with np.load(path) as arrays:
        return LoadedArray(arrays[selector.select_name(shapes)])


def convert_compound_to_complex(array: np.ndarray) -> np.ndarray:
    """Convert the (real, imag) compound type of MATLAB and ISMRMRD to complex numbers."""
    if array.dtype.names == ("real", "imag"):
        return array["real"] + 1j * array["imag"]
    return array


def _list_datasets(file: Any) -> dict[str, Any]:
    """Return the numeric and compound datasets of an HDF5 file, by path."""
    import h5py

    datasets = {}

    def add_dataset(name: str, node: Any) -> None:
        if isinstance(node, h5py.Dataset) and node.dtype.kind in "biufcV" and node.shape:
            datasets[name] = node

    file.visititems(add_dataset)
    return datasets


def _apply_cf_attributes(stored: np.ndarray, attributes: Mapping[str, Any]) -> np.ndarray:
    """Apply the missing-data and packing attributes of the CF conventions (2.5.1 and 8.1)."""
    if stored.dtype.kind not in "iuf":
        return stored
    dtype = stored.dtype
    if dtype.kind == "i" and attributes.get("_Unsigned") in ("true", b"true"):
        dtype = np.dtype(dtype.str.replace("i", "u"))

    def get_stored_values(name: str) -> np.ndarray:
        values = np.ravel(attributes.get(name, []))
        if values.dtype.kind not in "iuf":
            values = values.astype(float)
        if stored.dtype.kind == "f" or values.dtype == stored.dtype:
            return values.astype(dtype)
        return values

    array = stored.view(dtype)
    is_missing = np.zeros(array.shape, bool)
    for marker in (*get_stored_values("_FillValue"), *get_stored_values("missing_value")):
        is_missing |= array == marker
    scale = np.ravel(attributes.get("scale_factor", 1)).astype(float).item()
    offset = np.ravel(attributes.get("add_offset", 0)).astype(float).item()
    is_packed = (scale, offset) != (1, 0)
    values = array * np.float64(scale) + offset if is_packed else array
    valid_range = get_stored_values("valid_range")
    for limits, exceeds in (
        ((*valid_range[:1], *get_stored_values("valid_min")), np.less),
        ((*valid_range[1:], *get_stored_values("valid_max")), np.greater),
    ):
        for limit in limits:
            # CF requires limits in the packed type. Floats beside packed integers are unpacked.
            is_unpacked_limit = limit.dtype.kind == "f" and dtype.kind != "f"
            is_missing |= exceeds(values if is_unpacked_limit else array, limit)
    return mark_missing(values, is_missing)


def read_hdf5(path: Path, selector: VariableSelector) -> LoadedArray:
    """Read one dataset of an HDF5 file, with its CF attributes applied."""
    import h5py

    with h5py.File(path, "r") as file:
        datasets = _list_datasets(file)
        if selector.name is not None:
            name = selector.name.lstrip("/")
            selector = replace(selector, name=name)
            # The listing follows no links, and has one name for each dataset.
            if name and isinstance(file.get(name), h5py.Dataset):
                datasets[name] = file[name]
        dataset = datasets[selector.select_name({n: d.shape for n, d in datasets.items()})]
        return LoadedArray(
            _apply_cf_attributes(convert_compound_to_complex(dataset[()]), dataset.attrs)
        )


def _read_matlab_hdf5(path: Path, selector: VariableSelector) -> LoadedArray:
    """Read a MAT-file of version 7.3: HDF5 with reversed axes, and structs as groups."""
    import h5py

    with h5py.File(path, "r") as file:
        datasets = {
            name.replace("/", "."): dataset
            for name, dataset in _list_datasets(file).items()
            if not name.startswith("#")
            and np.bytes_(dataset.attrs.get("MATLAB_class", "double")).decode()
            in MATLAB_NUMERIC_CLASSES
            and "MATLAB_empty" not in dataset.attrs
        }
        dataset = datasets[selector.select_name({n: d.shape[::-1] for n, d in datasets.items()})]
        if "MATLAB_sparse" in dataset.parent.attrs:
            raise InputError(f"{dataset.parent.name[1:]} is a sparse matrix: save full() of it")
        return LoadedArray(convert_compound_to_complex(dataset[()]).T)


def _flatten_struct(name: str, value: Any) -> Iterator[tuple[str, Any]]:
    """Yield the numeric arrays in a MATLAB value, named as in MATLAB: `scan(2).image`."""
    if value.dtype.kind in "biufc":
        yield name, value
    for field in value.dtype.names or ():
        for index, element in enumerate(value[field].ravel(order="F"), start=1):
            prefix = name if value.size == 1 else f"{name}({index})"
            if hasattr(element, "dtype"):
                yield from _flatten_struct(f"{prefix}.{field}", element)


def read_matlab(path: Path, selector: VariableSelector) -> LoadedArray:
    """Read one array of a MAT-file. A struct's field is named `struct.field`."""
    from scipy.io import loadmat, whosmat
    from scipy.io.matlab import matfile_version
    from scipy.sparse import issparse

    if matfile_version(path)[0] == 2:
        return _read_matlab_hdf5(path, selector)
    shapes = {}
    fields: dict[str, Any] = {}
    for name, shape, matlab_class in whosmat(path):
        # SciPy lists the serialized objects of a file as a uint8 array of this name.
        if matlab_class in MATLAB_NUMERIC_CLASSES and name != "__function_workspace__":
            shapes[name] = shape
        elif matlab_class == "struct":
            fields.update(_flatten_struct(name, loadmat(path, variable_names=[name])[name]))
    name = selector.select_name(shapes | {name: field.shape for name, field in fields.items()})
    array = fields[name] if name in fields else loadmat(path, variable_names=[name])[name]
    return LoadedArray(array.toarray() if issparse(array) else array)


def write_cfl_array(path: Path, array: np.ndarray) -> None:
    """Write a BART `.cfl`/`.hdr` pair, whose dimensions are the axes of `array`."""
    dimensions = " ".join(map(str, array.shape + (1,) * (BART_DIMENSION_COUNT - array.ndim)))
    path.with_suffix(".hdr").write_text(f"# Dimensions\n{dimensions}\n", encoding="utf-8")
    array.astype(np.complex64).ravel(order="F").tofile(path.with_suffix(".cfl"))


def read_cfl_array(path: Path) -> np.ndarray:
    """Read a BART `.cfl`/`.hdr` pair as a complex64 array with BART's 16 dimensions."""
    lines = path.with_suffix(".hdr").read_text(encoding="utf-8").splitlines()
    shape = tuple(map(int, next(line for line in lines if not line.startswith("#")).split()))
    check_size(shape)
    shape += (1,) * (BART_DIMENSION_COUNT - len(shape))
    return np.fromfile(path.with_suffix(".cfl"), np.complex64).reshape(shape, order="F")


def read_bart(path: Path) -> LoadedArray:
    """Read a BART array that has only the three spatial dimensions and the coil dimension."""
    array = read_cfl_array(path)
    if any(length > 1 for length in array.shape[4:]):
        raise InputError(f"it has dimensions beyond space and coils: {array.shape}")
    return LoadedArray(array.reshape(array.shape[:4]), "xyzc")
