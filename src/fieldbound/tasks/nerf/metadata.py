"""What a study records of a scene."""

from dataclasses import asdict, dataclass, field
from typing import Any, Self

from fieldbound.tasks.nerf.box import Box, parse_box


@dataclass(frozen=True)
class SceneMetadata:
    """The `scene` object of `summary.json`."""

    box: Box
    #: The indices of the training views that no model is trained on.
    held_out_indices: list[int]
    has_background: bool
    #: The names of the training frames, with the held-out ones, and of the test frames. They are
    #: empty for the built-in scene, and in a study of release 0.1.
    camera_names: list[str] = field(default_factory=list)
    view_names: list[str] = field(default_factory=list)

    def to_json(self) -> dict[str, Any]:
        """Return the stored form."""
        return {
            "box": asdict(self.box),
            "held_out": self.held_out_indices,
            "has_background": self.has_background,
            "camera_names": self.camera_names,
            "view_names": self.view_names,
        }

    @classmethod
    def from_json(cls, stored: dict[str, Any]) -> Self:
        """Parse the stored form."""
        names = (stored.get(key, []) for key in ("camera_names", "view_names"))
        return cls(parse_box(stored["box"]), stored["held_out"], stored["has_background"], *names)
