"""The NetCDF reader and writer, for the classic formats and NetCDF-4."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from fieldbound.data.formats.loaded_array import LoadedArray, VariableSelector, mark_missing
from fieldbound.data.signal import Layout
from fieldbound.errors import InputError

#: The attributes of a variable and of its coordinates that an export restores.
KEPT_ATTRIBUTES = ("units", "long_name", "standard_name", "calendar", "axis", "positive")
#: The CF attributes that name a variable's auxiliary variables.
REFERENCE_ATTRIBUTES = ("bounds", "climatology", "coordinates")


def _iterate_variables(group: Any, prefix: str = "") -> Iterator[tuple[str, Any]]:
    """Yield the numeric variables of a group and its subgroups, by path."""
    for name, variable in group.variables.items():
        if isinstance(variable.datatype, np.dtype) and variable.datatype.kind in "iuf":
            yield prefix + name, variable
    for name, subgroup in group.groups.items():
        yield from _iterate_variables(subgroup, f"{prefix}{name}/")


def _select_variable(file: Any, selector: VariableSelector) -> Any:
    """Return the selected variable. Coordinates and their bounds are read only by name."""
    variables = dict(_iterate_variables(file))
    auxiliary_names = {
        name
        for variable in variables.values()
        for attribute in REFERENCE_ATTRIBUTES
        for name in str(getattr(variable, attribute, "")).split()
    }
    shapes = {
        path: variable.shape
        for path, variable in variables.items()
        if path == selector.name or variable.name not in {*auxiliary_names, *variable.dimensions}
    }
    return variables[selector.select_name(shapes)]


def _get_attributes(variable: Any) -> dict[str, str]:
    names = (name for name in KEPT_ATTRIBUTES if name in variable.ncattrs())
    return {name: str(variable.getncattr(name)) for name in names}


def _describe_dimension(dimension: Any) -> dict[str, Any]:
    """Return a dimension's name and length, and its coordinate variable if it has one."""
    description = {"name": dimension.name, "length": len(dimension), "attributes": {}}
    variable = dict(_iterate_variables(dimension.group())).get(dimension.name)
    if variable is None or variable.dimensions != (dimension.name,) or not len(dimension):
        return description
    coordinates = np.ma.filled(variable[:].astype(float), np.nan)
    if not np.isfinite(coordinates).all():
        return description
    # Every model file holds this, so evenly spaced coordinates are reduced to their two ends.
    evenly_spaced = np.linspace(coordinates[0], coordinates[-1], len(coordinates))
    if np.abs(coordinates - evenly_spaced).max() <= 1e-12 * np.ptp(coordinates):
        coordinates = coordinates[[0, -1]]
    attributes = _get_attributes(variable)
    return description | {"coordinates": coordinates.tolist(), "attributes": attributes}


def _name_axes(dimensions: list[dict[str, Any]]) -> str | None:
    """Return the letters of up to three long axes if exactly one is time, and otherwise None."""
    is_time = [
        dimension["name"].lower() == "time" or " since " in dimension["attributes"].get("units", "")
        for dimension in dimensions
        if dimension["length"] > 1
    ]
    if sum(is_time) != 1 or len(is_time) > 3:
        return None
    letters = iter("yx"[3 - len(is_time) :])
    return "".join("t" if is_time_axis else next(letters) for is_time_axis in is_time)


def read_netcdf(path: Path, selector: VariableSelector) -> LoadedArray:
    """Read one variable, unpacked and with NaN for missing values, as the CF conventions say."""
    from netCDF4 import Dataset

    # The library would open a relative path that resembles a URL over the network.
    with Dataset(path.resolve()) as file:
        variable = _select_variable(file, selector)
        values = variable[...]
        dimensions = [_describe_dimension(dimension) for dimension in variable.get_dims()]
        metadata = {"name": variable.name, "attributes": _get_attributes(variable)}
    return LoadedArray(
        mark_missing(np.ma.getdata(values), np.ma.getmaskarray(values)),
        _name_axes(dimensions),
        format_metadata={"netcdf": metadata | {"dimensions": dimensions}},
    )


def _resample_coordinates(dimension: dict[str, Any], length: int) -> np.ndarray:
    """Return the centers of `length` cells that cover the same extent as the stored ones."""
    from scipy.interpolate import make_interp_spline

    coordinates, stored_length = dimension["coordinates"], dimension["length"]
    if length == stored_length == len(coordinates) or stored_length == 1:
        return np.array(coordinates[:length])
    indices = np.linspace(0, stored_length - 1, len(coordinates))
    centers = (np.arange(length) + 0.5) * stored_length / length - 0.5
    return make_interp_spline(indices, coordinates, k=1)(centers)


def write_netcdf(path: Path, values: np.ndarray, layout: Layout) -> None:
    """Write floats as NetCDF-4, with the names, units and coordinates of a NetCDF source."""
    from netCDF4 import Dataset

    if np.iscomplexobj(values):
        raise InputError("NetCDF has no standard type for complex values: use .npy or .h5")
    metadata = (layout.format_metadata or {}).get("netcdf", {})
    dimensions = metadata.get("dimensions", [])
    if len({dimension["name"] for dimension in dimensions}) != values.ndim:
        dimensions = [{"name": f"axis_{axis}"} for axis in range(values.ndim)]
    with Dataset(path.resolve(), "w") as file:
        for dimension, length in zip(dimensions, values.shape, strict=True):
            name = dimension["name"]
            file.createDimension(name, length)
            if "coordinates" in dimension and name != metadata["name"]:
                variable = file.createVariable(name, np.float64, (name,))
                variable.setncatts(dimension["attributes"])
                variable[:] = _resample_coordinates(dimension, length)
        variable = file.createVariable(
            metadata.get("name", "data"), values.dtype, tuple(file.dimensions)
        )
        variable.setncatts(metadata.get("attributes", {}))
        variable[...] = values
