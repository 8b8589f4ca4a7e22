"""Variable selection, and the metadata of HDF5 and MATLAB files."""

from pathlib import Path

import h5py
import numpy as np
import pytest
import scipy.sparse
from scipy.io import savemat

from fieldbound.data.formats.array import read_cfl_array
from fieldbound.data.formats.registry import read_source
from fieldbound.errors import InputError

VALUES = np.arange(12, dtype=np.int16).reshape(3, 4)


def test_variable_must_exist_but_default_variable_need_not():
    np.savez("a.npz", image=VALUES)
    np.save("a.npy", VALUES)
    for source in ("a.npz", "a.npy", VALUES):
        with pytest.raises(InputError, match="variable=imgae"):
            read_source(source, "imgae")
        np.testing.assert_array_equal(read_source(source, default_variable="mask").array, VALUES)
    np.savez("b.npz", image=VALUES, mask=VALUES > 5)
    np.testing.assert_array_equal(read_source("b.npz", default_variable="mask").array, VALUES > 5)


@pytest.mark.parametrize(
    ("attributes", "missing_values"),
    [
        ({"_FillValue": np.int16([3])}, [3]),
        ({"missing_value": np.int16([3, 5])}, [3, 5]),
        ({"valid_range": np.int16([1, 10])}, [0, 11]),
        ({"valid_range": np.float32([100.4, 105.1])}, [0, 11]),
        ({"valid_min": np.int16(2)}, [0, 1]),
    ],
)
def test_hdf5_cf_attributes_are_applied(attributes, missing_values):
    with h5py.File("a.h5", "w") as file:
        file["data"] = VALUES
        file["data"].attrs.update(attributes, scale_factor=[0.5], add_offset=100)
    expected = np.where(np.isin(VALUES, missing_values), np.nan, 0.5 * VALUES + 100)
    np.testing.assert_array_equal(read_source("a.h5").array, expected)


def test_hdf5_unsigned_attribute_reinterprets_values():
    with h5py.File("a.h5", "w") as file:
        file["data"] = np.int8([1, -2, -1])
        file["data"].attrs.update({"_Unsigned": "true", "_FillValue": np.int8(-1)})
    np.testing.assert_array_equal(read_source("a.h5").array, [1, 254, np.nan])


def test_hdf5_variable_may_name_link():
    with h5py.File("a.h5", "w") as file:
        file.update(first=VALUES, second=-VALUES)
        file["entry/data"] = h5py.SoftLink("/second")
    np.testing.assert_array_equal(read_source("a.h5", "/entry/data").array, -VALUES)


def test_matlab_struct_fields_and_sparse_matrices_are_read():
    savemat("a.mat", {"scan": {"name": "knee", "echo_time": 3, "result": {"image": VALUES}}})
    np.testing.assert_array_equal(read_source("a.mat").array, VALUES)
    scans = np.array([(VALUES,), (-VALUES,)], [("image", object)])
    savemat("b.mat", {"scan": scans, "sparse": scipy.sparse.csc_array(VALUES.astype(float))})
    np.testing.assert_array_equal(read_source("b.mat", "scan(2).image").array, -VALUES)
    np.testing.assert_array_equal(read_source("b.mat", "sparse").array, VALUES)


def test_matlab_7_3_reads_struct_field_and_skips_text():
    with h5py.File("a.mat", "w", userblock_size=512) as file:
        file.update({"scan/image": VALUES.T, "scan/name": np.uint16([[107], [110]])})
        file["scan/image"].attrs["MATLAB_class"] = np.bytes_("int16")
        file["scan/name"].attrs["MATLAB_class"] = np.bytes_("char")
    with Path("a.mat").open("r+b") as file:
        file.write(b"MATLAB 7.3 MAT-file".ljust(124) + b"\x00\x02IM")
    for variable in (None, "scan.image"):
        np.testing.assert_array_equal(read_source("a.mat", variable).array, VALUES)


def test_bart_pair_is_column_major_and_named_by_any_part():
    Path("a.hdr").write_text("# Dimensions\n3 4\n")
    VALUES.T.astype(np.complex64).tofile("a.cfl")
    assert read_cfl_array(Path("a.cfl")).shape == (3, 4) + (1,) * 14
    for name in ("a", "a.hdr", "a.cfl"):
        np.testing.assert_array_equal(read_source(name).array[..., 0, 0], VALUES)
