"""Any course can be drawn."""

from datetime import datetime, timedelta
from types import SimpleNamespace

import numpy as np
from hypothesis import example, given
from hypothesis import strategies as st

from chestnode.daemon.reports.curve import ct_curve
from chestnode.daemon.reports.drawing import PROFILE

SCAN = st.tuples(st.integers(0, 20_000), st.floats(0, 100), st.none() | st.integers(0, 5000), st.booleans())


@given(st.lists(SCAN, min_size=2, max_size=8))
@example([(0, 9, None, True), (72, 9, None, False)])
@example([(0, 1, None, True), (72, 2, 100, False)])
def test_the_second_curve_shows_where_there_is_a_value_for_it(scans):
    course, moment = [], datetime(2024, 1, 1)
    for hours, percent, relative, starts in scans:
        moment += timedelta(hours=hours)
        values = {"involved_percent": round(percent, 1), "relative_severity": relative, "starts_episode": starts}
        course.append(SimpleNamespace(acquired=moment.isoformat(), verdict=None, **values))
    picture = np.asarray(ct_curve(SimpleNamespace(course=course, forecast=None), (900, 400)))
    assert (picture == PROFILE).all(2).any() == any(scan.relative_severity is not None for scan in course)
