"""How a parameter that has bounds, such as a correlation, is searched for without any."""

import numpy as np

from linmix.arrays import Floats


class SineTransform:
    """r = middle + half-width · sin(angle), so that a bound of r is an ordinary stationary point of the angle."""

    def __init__(self, low: Floats | float, high: Floats | float) -> None:
        self._middle, self._half_width = (high + low) / 2, (high - low) / 2

    def __call__(self, angles: Floats) -> Floats:
        return self._middle + self._half_width * np.sin(angles)

    def derivative(self, angles: Floats) -> Floats:
        return self._half_width * np.cos(angles)

    def angles(self, r: Floats) -> Floats:
        """The angles that give r, kept clear of the bounds, which a search could not leave."""
        return np.arcsin(np.clip((r - self._middle) / self._half_width, -1 + 1e-6, 1 - 1e-6))

    @staticmethod
    def snap(angles: Floats, negligible: Floats) -> Floats:
        """Equivalent angles within ±π/2, put on those bounds where they are within `negligible` of them."""
        angles = np.arctan2(np.sin(angles), np.abs(np.cos(angles)))
        return np.where(np.pi / 2 - np.abs(angles) < negligible, np.copysign(np.pi / 2, angles), angles)
