"""Which seeded cases a whole model gets."""

import pytest
from support import graph

from onnxrecipe.graph import serialization
from onnxrecipe.verification.models import Subject
from onnxrecipe.verification.runtime import RunError


@pytest.fixture
def seeds(runtime):
    return Subject(serialization.load(graph("g (float[N] x) => (float[N] y) { y = Neg(x) }")), runtime).seeds()


def lengths(feeds):
    return [len(feed["x"]) for feed in feeds]


def test_all_sizes_go_in_one_request(seeds):
    requests = []
    runs = seeds.runs(lambda feeds: requests.append(lengths(feeds)) or feeds)
    assert requests == [lengths(case.feed for case, _ in runs)]
    assert {1, 32} <= set(requests[0])


def test_a_crash_at_a_further_size_leaves_the_first(seeds):
    def run(feeds):
        if 1 in lengths(feeds):
            raise RunError("onnxruntime crashed")
        return feeds

    assert lengths(case.feed for case, _ in seeds.runs(run)) == [32, 32]


def test_further_sizes_do_not_stand_in_for_the_first(seeds):
    runs = seeds.runs(lambda feeds: [RunError("too long") if len(feed["x"]) > 8 else feed for feed in feeds])
    assert lengths(case.feed for case, _ in runs)[:2] == [8, 8]
