"""The figure of a task's diagrams."""

from matplotlib.collections import LineCollection
from matplotlib.figure import Figure
from matplotlib.patches import Rectangle

from fieldbound.report.colors import TEXT_COLOR, assign_arrow_colors
from fieldbound.report.figures.style import add_axes, create_figure
from fieldbound.tasks.description import ReportDescription

#: The side of each diagram, in inches.
DIAGRAM_SIDE = 2.6


def draw_diagrams(description: ReportDescription) -> Figure:
    """Draw the diagrams of `description` side by side, with one legend."""
    diagrams, pitch = description.diagrams, DIAGRAM_SIDE + 0.1
    figure = create_figure(0.1 + pitch * len(diagrams), pitch + 0.6, description.diagram_title)
    colors, handles = assign_arrow_colors(diagrams), {}
    for index, diagram in enumerate(diagrams):
        axes = add_axes(figure, 0.1 + index * pitch, 0.4, DIAGRAM_SIDE, DIAGRAM_SIDE)
        axes.set(xlim=(0, 1), ylim=(1, 0), xticks=[], yticks=[], xlabel=diagram.title)
        axes.spines[:].set_visible(True)
        left, top, right, bottom = diagram.rectangle
        axes.add_patch(
            Rectangle((left, top), right - left, bottom - top, fill=False, color=TEXT_COLOR, lw=0.8)
        )
        for group in diagram.groups:
            segments, color = group.coordinates.reshape(-1, 2, 2), colors[group.label]
            axes.add_collection(LineCollection(list(segments), colors=color, linewidths=0.7))
            (handles[group.label],) = axes.plot(*segments[:, 0].T, "o", color=color, markersize=2.5)
    figure.legend(list(handles.values()), list(handles), loc="upper right", ncols=len(handles))
    return figure
