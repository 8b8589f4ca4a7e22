"""The W&B workspace for the keys that `wandb_reporter.py` logs."""

from collections.abc import Sequence
from typing import Any

import wandb_workspaces.reports.v2 as panels
import wandb_workspaces.workspaces as workspaces

from fieldbound.estimation.results import CURVE_FIELDS, PSNR_FIELDS
from fieldbound.models.registry import get_family_title


def build_workspace(entity: str, project: str, archs: Sequence[str]) -> workspaces.Workspace:
    """Build a workspace with one panel per family in each section."""

    def build_line_plot(arch: str, x: str, names: Sequence[str], x_title: str) -> Any:
        y: Any = [f"{arch}/{name}" for name in names]
        return panels.LinePlot(
            title=get_family_title(arch),
            x=f"{arch}/{x}",
            y=y,
            log_y=True,
            title_x=x_title,
            title_y="l2 error",
        )

    estimates = [name for name in CURVE_FIELDS if name not in ("actual", "bound")]
    sections: dict[str, list[Any]] = {
        "PSNR against size": [
            panels.LinePlot(
                title=get_family_title(arch),
                x=f"{arch}/ratio",
                y=[f"{arch}/{name}" for name in PSNR_FIELDS],
                log_x=True,
                title_x="parameters per sample",
                title_y="PSNR (dB)",
            )
            for arch in archs
        ],
        "Error against size": [
            build_line_plot(arch, "ratio", CURVE_FIELDS, "d/n") for arch in archs
        ],
        "Estimate against actual": [
            build_line_plot(arch, "actual", estimates, "actual") for arch in archs
        ],
        "Heatmaps": [
            panels.MediaBrowser(title=get_family_title(arch), media_keys=[f"figures/{arch}_maps"])
            for arch in archs
        ],
        "Rungs": [panels.WeavePanelSummaryTable(table_name=f"rungs/{arch}") for arch in archs],
        "Training": [
            panels.LinePlot(
                title=get_family_title(arch),
                x="training/step",
                metric_regex=f"^training/{arch}_",
                log_y=True,
            )
            for arch in archs
        ],
    }
    return workspaces.Workspace(
        entity=entity,
        project=project,
        name="fieldbound",
        sections=[
            workspaces.Section(name=name, panels=section_panels, is_open=True)
            for name, section_panels in sections.items()
        ],
    )
