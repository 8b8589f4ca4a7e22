"""The keys of `task=nerf`."""

from pathlib import Path
from typing import Literal

from fieldbound.config import Name, Options, Resolution


class ConventionOptions(Options):
    """How the poses of a transforms file are read."""

    #: OpenGL's cameras look down -z with +y up, and OpenCV's down +z with +y down.
    convention: Literal["opengl", "opencv"] = "opengl"


class NeRFOptions(ConventionOptions):
    """The inputs of a radiance field."""

    #: A scene's directory or its file of poses, or `balls` for the built-in scene.
    data: Name | Path = "balls"
    #: The directory of the images, relative to the scene's.
    images: Name | Path | None = None
    resolution: Resolution | None = None


class RendersOptions(NeRFOptions):
    """The inputs of `fieldbound estimate task=nerf`."""

    data: Name | Path
    #: The directory that holds `val` and `test`.
    renders: Name | Path
    #: The color that transparent photographs and renders are composited over.
    background: Literal["white", "black"] = "white"

    @property
    def background_level(self) -> float:
        """The background's gray level, from 0 to 1."""
        return float(self.background == "white")


class NewPoseOptions(ConventionOptions):
    """The inputs of `fieldbound estimate study=`."""

    study: Name | Path
    #: A transforms file.
    cameras: Name | Path
    #: The ladder whose models are scored. By default, the one that the study's answer names.
    arch: str | None = None
    #: The class of a user's family, or its import path.
    family: type | str | None = None
