"""Results free their arrays when they are dropped, without waiting for the garbage collector."""

import gc
import weakref

from models import rich

import profilecov as pc


def test_a_dropped_result_and_its_fit_are_freed_at_once():
    gc.disable()
    try:
        profile, joint = pc.Profile(rich()), pc.from_pyhf(rich())
        assert joint.full.joint.names == joint.profiled.joint.names == joint.names
        large = [joint.full.matrix, joint.profiled.matrix, profile._profiler.minimum.hessian]
        watched = list(map(weakref.ref, large))
        del profile, joint, large
        assert [watcher() for watcher in watched] == [None] * 3
    finally:
        gc.enable()
