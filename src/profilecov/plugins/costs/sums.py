"""What our iminuit costs share: the rules for adding them."""

from collections.abc import Collection, Iterable, Sequence
from dataclasses import replace
from typing import Any

from iminuit.util import describe

from profilecov.inference.iminuit_private import Limits, Summand
from profilecov.provenance.merging import Part, merged
from profilecov.provenance.namesakes import declared
from profilecov.provenance.record import Provenance

_REMEDY = (
    "Use combine(), or fit the workspaces together by giving them as a list. A nuisance parameter "
    "that shares only its name can be listed in separate=."
)


class Term(Summand):
    """A cost that knows which data and which nuisance parameters it contains.

    A sum of costs is the likelihood of a combination only if its terms are independent. So a sum
    is refused if two terms hold the same data, or the same nuisance parameter, unless one of them
    lists it as `separate`.
    """

    def __init__(
        self,
        limits: Limits,
        quantities: Collection[str],
        origin: Provenance,
        separate: str | Iterable[str] = (),
        **traits: Any,
    ) -> None:
        super().__init__(limits, **traits)
        if separate and origin.has_unnamed:
            origin = replace(origin, has_unnamed=False)
        elif separate:
            _, own = declared(sorted(origin.hidden | origin.constrained), (), separate)
            # Those among the quantities keep their place in the fit, and lose their claim.
            origin = origin.folded(own - origin.per_bin).disowned(own)
        self._quantities, self.origin = quantities, origin

    @staticmethod
    def _check_sum(terms: Sequence[Any]) -> None:
        parts = [
            Part(f"term {number}", {*describe(term), *term._quantities}, term.origin)
            if isinstance(term, Term)
            else Part(f"term {number}", describe(term), Provenance())
            for number, term in enumerate(terms, 1)
        ]
        merged(parts, _REMEDY, shares_priors=False)
