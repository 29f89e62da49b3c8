"""Each quota's GPU usage over the last hour, for as long as the page has been served."""

from collections.abc import Mapping

WINDOW_SECONDS = 3600
_MAX_POINTS = 120

Points = list[tuple[int, float]]


class History:
    """The recent values that the page's charts show."""

    def __init__(self) -> None:
        # A point is when a value began to hold.
        self.points: dict[str, Points] = {}

    def record(self, now: float, values: Mapping[str, float]) -> None:
        self.points = {key: self.points.get(key, []) for key in values}
        for key, points in self.points.items():
            if not points or points[-1][1] != values[key]:
                points.append((int(now), values[key]))
            while len(points) > 1 and points[1][0] < now - WINDOW_SECONDS:
                del points[0]
            if len(points) > _MAX_POINTS:
                # Merge the briefest value into the one before it, keeping the peak.
                index = min(range(1, len(points) - 1), key=lambda at: points[at + 1][0] - points[at - 1][0])
                points[index - 1] = points[index - 1][0], max(points[index - 1][1], points.pop(index)[1])
