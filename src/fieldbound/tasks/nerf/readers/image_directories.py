"""The choice among a capture's `images` and its reduced copies, such as `images_4`."""

import re
from pathlib import Path

from fieldbound.errors import InputError
from fieldbound.tasks.nerf.readers.frames import is_image_file, remove_image_suffix
from fieldbound.tasks.nerf.readers.images import read_image_shape

#: By default, a reduced directory is used while the images are longer than this, as in nerfstudio.
MAX_DEFAULT_LENGTH = 1600


def list_image_files(directory: Path) -> dict[str, Path]:
    """Return the images below `directory` by relative path without suffix, sorted by path."""
    paths: dict[str, Path] = {}
    for path in sorted(filter(is_image_file, directory.rglob("*")), key=Path.as_posix):
        name = remove_image_suffix(path.relative_to(directory).as_posix())
        if paths.setdefault(name, path) != path:
            raise InputError(f"{paths[name]} and {path} are two images of one frame; remove one")
    return paths


def select_image_directory(root: Path, requested: str | Path | None, length: int | None) -> Path:
    """Return the directory of a capture's images.

    Args:
        root: The capture's directory.
        requested: The value of `images=`, relative to `root`.
        length: The longer side that is needed, in pixels. The smallest images that have it are
            selected. By default, the largest that do not exceed `MAX_DEFAULT_LENGTH`.
    """
    root = root.resolve()
    candidates = [path for path in root.iterdir() if re.fullmatch(r"images(_\d+)?", path.name)]
    if requested is not None:
        candidates = [root / Path(requested).expanduser()]
    lengths = {
        directory: max(read_image_shape(image))
        for directory in sorted(candidates)
        if (image := min(filter(is_image_file, directory.rglob("*")), default=None))
    }
    if not lengths:
        name = "images or images_N" if requested is None else str(requested)
        raise InputError(
            f"{root} has no directory {name} with PNG or JPEG files; name one with images="
        )
    ascending = sorted(lengths, key=lengths.__getitem__)
    if length is not None:
        return next((path for path in ascending if lengths[path] >= length), ascending[-1])
    return next((p for p in ascending[::-1] if lengths[p] <= MAX_DEFAULT_LENGTH), ascending[0])


def match_image_files(names: list[str], directory: Path) -> list[Path]:
    """Return the file in `directory` for each of the sorted image `names`. It may be absent.

    LLFF renames reduced copies to image000.png and so on. If no name matches, files are therefore
    matched in the order of their names.
    """
    files, stems = list_image_files(directory), [remove_image_suffix(name) for name in names]
    if files.keys().isdisjoint(stems):
        originals = list(list_image_files(directory.with_name("images"))) or stems
        if len(originals) == len(files):
            files = dict(zip(originals, files.values(), strict=True))
    return [files.get(stem, directory / name) for stem, name in zip(stems, names, strict=True)]
