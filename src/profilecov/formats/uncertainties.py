"""From labelled errors to a covariance: which are sums of others, and which are correlated."""

import re
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from profilecov.errors import InputError, listing, require_memory
from profilecov.formats.options import LoadOptions, Question
from profilecov.formats.tables.measurement import Measurement
from profilecov.formats.tables.shifts import chosen
from profilecov.gaussian.arrays import Array
from profilecov.gaussian.covariance import Covariance
from profilecov.gaussian.joint import JointCovariance

_FILLERS = re.compile(r"err(ors?)?|unc(ert(ainty|ainties)?)?|rel(ative)?|abs(olute)?|in|percent")
_SHORT = {r"stat(s|istics?|istical)?": "stat", r"sys(t|tematics?)?": "sys", "tot(al)?": "total",
          "uncor.*": "uncor", "cor(r|related)?": "cor"}  # fmt: skip


def words_of(label: str) -> set[str]:
    """The words of a label that say what it is, with one spelling for each."""
    found = set()
    for word in re.findall("[a-z]+", re.sub("(?<=[a-z])(?=[A-Z])", " ", label).lower()):
        if not _FILLERS.fullmatch(word):
            found.add(next((to for long, to in _SHORT.items() if re.fullmatch(long, word)), word))
    return found


def is_statistical(label: str) -> bool:
    """Whether a label says "statistical" and no more than whose statistics."""
    return words_of(label) - {"data", "mc", "only"} == {"stat"}


def check_totals(measurement: Measurement, options: LoadOptions) -> None:
    """A total beside its own parts would count them twice."""
    labels = list(measurement.errors)
    held = options.errors if isinstance(options.errors, tuple) else ()
    for label in labels if len(labels) > 1 else ():
        own, others = words_of(label), [other for other in labels if other != label]
        is_named = label in (*options.correlated, *options.uncorrelated, *held)
        is_grand_total = own == {"total"} and any(map(is_statistical, others))
        if measurement.added and label not in measurement.added and not is_named:
            is_repeated = is_statistical(label) and any(map(is_statistical, measurement.added))
            if is_repeated or own in ({"sys"}, {"sys", "total"}):
                raise Question(
                    f"the table of sources seems to break down the error '{label}', which would "
                    "count twice. Leave it out with `ignore`, or name it in full in `correlated` "
                    "or `uncorrelated` if the sources come on top of it.",
                    ignore=(*options.ignore, label),
                )
        if not (is_grand_total or ("total" in own and not is_named)):
            continue
        parts = [o for o in others if own == {"total"} or is_statistical(o) == ("stat" in own)]
        size = np.abs(measurement.errors[label])
        is_covered = np.median(measurement.quadrature(parts) >= 0.85 * size) and label not in held
        proposal = {"ignore": (*options.ignore, *([label] if is_covered else others))}
        if not is_covered and own != {"total"}:
            option = "uncorrelated" if own == {"total", "stat"} else "correlated"
            proposal = {option: (*getattr(options, option), label)}
        otherwise = "" if is_grand_total else ", or name it in full if it is a source of its own"
        raise Question(
            f"the error '{label}' looks like a sum of others, which would count twice. "
            f"Leave out either the sum or its parts with `ignore`{otherwise}.",
            **proposal,
        )


def _correlated(measurement: Measurement, labels: Sequence[str], options: LoadOptions) -> list[str]:
    """The labels that move all bins together, by the options or else by the file's own word."""
    errors = measurement.errors

    def is_independent(label: str) -> bool:
        # Numbered errors whose sign changes from bin to bin are the modes of a covariance.
        signs = (errors[label], errors[label] * np.sign(measurement.values))
        is_shift = re.search(r"\d", label) and all(
            shifts.min() < 0 < shifts.max() for shifts in signs
        )
        is_uncorrelated = re.match(r"\W*((sys|stat)[a-z]*[\W_]*)?uncor", label, re.IGNORECASE)
        return bool(is_uncorrelated) or (is_statistical(label) and not is_shift)

    independent = set(filter(is_independent, labels))
    yes, no = (
        set(chosen([pattern for pattern in patterns if pattern != "*"], labels, independent))
        for patterns in (options.correlated, options.uncorrelated)
    )
    # An exact name wins over a pattern.
    yes -= set(options.uncorrelated).difference(options.correlated)
    no -= set(options.correlated).difference(options.uncorrelated)
    rest = [label for label in labels if label not in yes | no | independent]
    # "Background stat." may be either, so it is not among "all the rest" that are correlated.
    doubtful = [
        label
        for label in rest
        if words_of(label) & {"stat", "uncor"} and "cor" not in words_of(label)
    ]
    yes.update(set(rest).difference(doubtful) if "*" in options.correlated else ())
    no.update(rest if "*" in options.uncorrelated else ())
    if yes & no:
        raise InputError(
            f"both `correlated` and `uncorrelated` match {listing(sorted(yes & no))}. Narrow one."
        )
    unknown = []
    for label in (label for label in rest if label not in yes | no):
        is_moot = len(measurement.values) == 1 or not errors[label].any()
        says_so = words_of(label) in ({"cor"}, {"sys", "cor"}) or label in measurement.correlated
        if is_moot or (says_so and label not in doubtful):
            yes.add(label)
        else:
            unknown.append(label)
    if unknown:
        apart = [label for label in unknown if label in doubtful and errors[label].min() >= 0]
        together = [label for label in unknown if label not in apart]
        if len(together) > 6:
            together = ["*", *(label for label in together if label in doubtful)]
        raise Question(
            f"the file does not say whether the errors {listing(unknown)} are correlated between "
            "bins. Name each in `correlated` or `uncorrelated`; '*' stands for all the rest, "
            "unless they sound statistical. If a matrix holds them, load that, with this table "
            "as `values`.",
            correlated=tuple(dict.fromkeys([*options.correlated, *together])),
            uncorrelated=(*options.uncorrelated, *apart),
        )
    return [label for label in labels if label in yes]


def with_errors(
    measurement: Measurement,
    options: LoadOptions,
    matrix: Array | float = 0.0,
    used: Sequence[str] = (),
) -> JointCovariance:
    """Add to `matrix`, which holds the errors in `used`, all the other errors of a measurement."""
    count, errors = len(measurement.values), measurement.errors
    if not errors:
        raise InputError(
            "holds numbers, but no errors and no matrix. If they are central values, load their "
            "matrix and give this as `values`. If they are errors by bin and source, load the "
            "values and give this as `sources`."
        )
    labels = [label for label in errors if label not in used]
    correlated = _correlated(measurement, labels, options)
    require_memory(4 * count**2, f"The covariance of {count} values", "Split the table.")
    variances = sum(
        (errors[label] ** 2 for label in labels if label not in correlated), np.zeros(count)
    )
    stat = measured(np.diag(variances) + matrix, measurement)
    joint = JointCovariance.from_shifts(stat, {label: errors[label] for label in correlated})
    return replace(joint, sources_known=all(map(is_statistical, used)))


def measured(matrix: Array, measurement: Measurement) -> Covariance:
    """A matrix with the values, names and qualifiers of a measurement."""
    covariance = Covariance(matrix, measurement.values, measurement.names)
    pairs = zip(covariance.names, measurement.qualifiers, strict=False)
    return covariance.with_origin(qualifiers={name: given for name, given in pairs if given})
