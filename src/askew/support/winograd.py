"""The matrices of Winograd's F(4 x 4, 3 x 3) convolution (Lavin and Gray, 2016).

For a flattened 6 x 6 patch `d` and 3 x 3 filter `g`, the 4 x 4 outputs are
`OUTPUT @ ((FILTER @ g) * (INPUT @ d))`.
"""

import numpy as np

TILE, SPAN = 4, 6
_POINTS = (0, 1, -1, 2, -0.5)
"""Where the polynomials are evaluated, besides infinity."""


def _evaluation(terms: int) -> np.ndarray:
    return np.vstack([np.vander(_POINTS, terms, increasing=True), np.eye(terms)[-1]])


INPUT, FILTER, OUTPUT = (
    np.kron(matrix, matrix)
    for matrix in (np.linalg.inv(_evaluation(SPAN)).T, _evaluation(3), _evaluation(TILE).T)
)
