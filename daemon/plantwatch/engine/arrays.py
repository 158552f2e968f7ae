"""Names for the usual kinds of array. A comment beside each use gives its shape."""

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float64]
Flags = NDArray[np.bool_]
Indexes = NDArray[np.intp]
Times = NDArray[np.int64]  # UTC nanoseconds
