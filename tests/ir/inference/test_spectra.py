import numpy as np
import pytest
from inferred import find, inferred

from fuzzing.soundness import Soundness


@pytest.mark.parametrize("signal", [(3, 50), (3, 50, 1)])
@pytest.mark.parametrize(("onesided", "bins"), [(0, 4), (1, 3)])
@pytest.mark.parametrize("width", ["window", ", width"])
def test_stft_with_or_without_the_last_axis(signal, onesided, bins, width):
    model = inferred(f"""g (float{list(signal)} x) => (float y)
        <int64 step = {{5}}, int64 width = {{4}}, float[4] window = {{1, 2, 2, 1}}> {{
        y = STFT<onesided = {onesided}>(x, step, {width})
    }}""")
    assert find(model, "y").shape == (3, 10, bins, 2)
    assert not Soundness(model).faults({"x": np.ones(signal, "f")})
