"""What our iminuit costs share: the rules for adding them."""

from collections.abc import Iterable, Sequence
from itertools import permutations
from typing import Any

from profilecov.errors import InputError, listing
from profilecov.gaussian.names import matching
from profilecov.gaussian.origin import Contents, require_distinct_data, require_independent
from profilecov.inference.iminuit_private import Limits, Summand

_SEPARATE = "A nuisance parameter that shares only its name can be listed in separate=."


class Term(Summand):
    """A cost that knows which data and which nuisance parameters it contains.

    A sum of costs is the likelihood of a combination only if its terms are independent. So a sum
    is refused if two terms hold the same data, or the same nuisance parameter, unless one of them
    lists it as `separate`.
    """

    def __init__(
        self,
        limits: Limits,
        contents: Contents,
        separate: str | Iterable[str] = (),
        **traits: Any,
    ) -> None:
        super().__init__(limits, **traits)
        if separate and contents.nuisances is None:
            contents = contents._replace(nuisances=frozenset())
        elif separate:
            known = sorted(contents.nuisances or ())
            own = {known[index] for index in matching(separate, known, "nuisance parameter")}
            contents = contents._replace(nuisances=frozenset(known) - own)
        self.contents, self.data_ids = contents, contents.data_ids
        self._measured = frozenset(limits)
        self._per_bin: frozenset[str] = frozenset()

    @staticmethod
    def _check_sum(terms: Sequence[Any]) -> None:
        ours = [term for term in terms if isinstance(term, Term)]
        require_distinct_data([term.data_ids for term in ours], what="Term")
        try:
            require_independent([term.contents for term in ours], what="Term")
        except InputError as error:
            raise InputError(f"{error} {_SEPARATE}") from None
        for one, other in permutations(ours, 2):
            if tied := one._per_bin & other._per_bin:
                raise InputError(
                    f"Two terms each hold the prior of {listing(sorted(tied))}. Such names of a "
                    "bin's own uncertainty recur by accident: rename them, or use combine."
                )
            if (
                hidden := ((one.contents.nuisances or frozenset()) - one._measured)
                & other._measured
            ):
                raise InputError(
                    f"One term measures {listing(sorted(hidden))}, which another has profiled "
                    "away and so cannot share. Join them with combine, or choose it as a "
                    f"parameter of interest in both. {_SEPARATE}"
                )
