"""`fieldbound decode`: a saved model's signal, or a radiance field's views."""

from collections.abc import Sequence
from pathlib import Path

from fieldbound.api.decoding import DecodeOptions
from fieldbound.api.saved_model import SavedModel, resolve_family_type
from fieldbound.cli.config import load_keys
from fieldbound.config import Name, OutputOptions
from fieldbound.data.formats.registry import get_format_suffix
from fieldbound.data.signal import Layout
from fieldbound.errors import InputError
from fieldbound.storage.export import EXPORT_SUFFIXES, export_array
from fieldbound.storage.ownership import check_export, record_export
from fieldbound.tasks.nerf.options import ConventionOptions


class _CommandOptions(DecodeOptions, OutputOptions, ConventionOptions):
    cameras: Name | None = None
    family: str | None = None


def _write_views(model: SavedModel, options: _CommandOptions, out: Path) -> None:
    from fieldbound.tasks.nerf.decoding import read_camera_path, render_saved_field

    if options.cameras is None:
        raise InputError("a radiance field needs its poses: cameras=transforms.json")
    if isinstance(options.resolution, list):
        raise InputError(f"resolution must be one length for views; got {options.resolution}")
    _, height, width, _ = model.layout.shape
    cameras = read_camera_path(
        Path(options.cameras).expanduser(), (height, width), options.resolution, options.convention
    )
    is_single_file = get_format_suffix(out) is not None
    paths = [out] if is_single_file else [out / f"{view:04}.png" for view in range(len(cameras))]
    for path in paths:
        check_export(path, options.overwrite)
    for index, path in enumerate(paths):
        selected = cameras if is_single_file else cameras[[index]]
        views = render_saved_field(model.field, model.metadata, model.arrays, selected)
        if is_single_file:
            export_array(path, views, Layout(views.shape, channel_axis=3))
        else:
            export_array(path, views[0], Layout(views[0].shape, channel_axis=2, full_scale=255))
        record_export(path)


def _resolve_output_path(model: SavedModel, options: _CommandOptions) -> Path:
    if options.out is not None:
        return Path(options.out).expanduser()
    suffix = model.layout.suffix if model.layout.suffix in EXPORT_SUFFIXES else ".nii.gz"
    path = Path("decoded" if model.is_radiance_field else f"decoded{suffix}")
    if path.exists() and not options.overwrite:
        raise InputError(f"{path} exists already: name the output with out=")
    return path


def run_command(arguments: Sequence[str]) -> int:
    """Write the decoded model, and print the output's path."""
    options = _CommandOptions(**load_keys("decode", arguments))
    if options.out == "":
        raise InputError("out is empty: name a file, or omit it")
    model = SavedModel(Path(options.model).expanduser(), resolve_family_type(options.family))
    out = _resolve_output_path(model, options)
    if model.is_radiance_field:
        _write_views(model, options, out)
    else:
        check_export(out, options.overwrite)
        export_array(out, *model.decode_signal(options.resolution))
        record_export(out)
    print(out.resolve())
    return 0
