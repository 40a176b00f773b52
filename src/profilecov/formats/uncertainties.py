"""From labelled errors to a covariance: which are sums of others, and which are correlated."""

import re
from collections.abc import Sequence
from dataclasses import replace
from itertools import filterfalse

import numpy as np

from profilecov.arrays import Array
from profilecov.covariances.covariance import Covariance, JointCovariance
from profilecov.errors import InputError, listing, require_memory
from profilecov.formats.options import BLANK, LoadOptions, Question
from profilecov.formats.tables.measurement import Measurement
from profilecov.formats.tables.shifts import chosen

NO_ERRORS = (
    "holds numbers, but no errors and no matrix. If they are central values, load their matrix "
    "and give this as `values`. If they are errors by bin and source, load the values and give "
    "this as `sources`."
)
_FILLERS = re.compile(
    r"err(ors?)?|unc(ert(ainty|ainties)?)?|rel(ative)?|abs(olute)?|in|percent|sigma|delta|(math)?rm"
)
_SHORT = {r"(data|mc)?stat(s|istics?|istical)?(err(or)?|unc)?": "stat", "tot(al)?": "total",
          r"sys(t|tematics?)?": "sys", "uncor.*": "uncor", "cor(r|related)?": "cor"}  # fmt: skip
STAT_AND_SYS = re.compile(r"stat\w*\W*(\+|⊕|oplus|and)\W*sys\w*", re.IGNORECASE)
# After a comma, HEPData's labels name a kind of systematic error, so "unc" is no "uncertainty".
_UNCORRELATED = re.compile(r"un[\W_]?cor|no[nt][\W_]*cor|,\s*unc$", re.IGNORECASE)
_PARTLY = re.compile(r"part(ial)?ly|partial|semi|de\W?cor", re.IGNORECASE)
_SOUNDS_STATISTICAL = re.compile(r"stat(?!e(?!rr)|i[co]|u(?!nc))", re.IGNORECASE)
# Parts may fall this short of their total through rounding, and sources too small to list.
_NEARLY_ALL = 0.85
# Errors that are printed to two digits add up to their total within this share.
_SAME_TOTAL = 0.05


def words_of(label: str) -> set[str]:
    """The words of a label that say what it is, with one spelling for each."""
    spaced = re.sub("(?<=[a-z])(?=[A-Z])", " ", STAT_AND_SYS.sub("total", label))
    return {
        next((short for long, short in _SHORT.items() if re.fullmatch(long, word)), word)
        for word in re.findall("[a-z]+", spaced.lower())
        if not _FILLERS.fullmatch(word)
    }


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
        if not is_named and _is_broken_down(measurement, label):
            raise Question(
                f"other errors seem to break down the error '{label}', which would count twice. "
                "Leave it out with `ignore`, or name it in full in `correlated` or "
                "`uncorrelated` if they come on top of it.",
                ignore=(*options.ignore, label),
            ).unless(_covers(measurement, others, label), [label], **_blanks(options))
        is_grand_total = own == {"total"} and any(map(is_statistical, others))
        if not (
            is_grand_total or ("total" in own and not is_named and not STAT_AND_SYS.search(label))
        ):
            continue
        parts = [o for o in others if own == {"total"} or is_statistical(o) == ("stat" in own)]
        is_covered = _covers(measurement, parts, label) and label not in held
        if is_covered or is_grand_total:
            proposal = {"ignore": (*options.ignore, *([label] if is_covered else others))}
        else:
            option = "uncorrelated" if own <= {"total", "stat", "uncor"} else "correlated"
            proposal = {option: (*getattr(options, option), label)}
        otherwise = "" if is_grand_total else ", or name it in full if it is a source of its own"
        raise Question(
            f"the error '{label}' looks like a sum of others, which would count twice. "
            f"Leave out either the sum or its parts with `ignore`{otherwise}.",
            **proposal,
        ).unless(is_covered, labels if is_grand_total else [label], **_blanks(options))


def _blanks(options: LoadOptions) -> dict[str, tuple[str, ...]]:
    """A place in each of the options that can take a label."""
    names = ("ignore", "correlated", "uncorrelated")
    return {name: (*getattr(options, name), BLANK) for name in names}


def _covers(measurement: Measurement, parts: Sequence[str], total: str) -> bool:
    """Whether some errors add up to another, apart from the few small ones that tables omit."""
    return bool(
        np.median(measurement.quadrature(parts) >= _NEARLY_ALL * measurement.quadrature([total]))
    )


def _is_broken_down(measurement: Measurement, label: str) -> bool:
    """Whether a plain "sys" or "stat" has its parts in a table of sources, or beside it."""
    words, added = words_of(label), measurement.added
    if added and label not in added:
        is_repeated = is_statistical(label) and any(map(is_statistical, added))
        return is_repeated or words in ({"sys"}, {"sys", "total"})
    if words != {"sys"} or re.search(r"\d", label):
        return False
    parts = [other for other in measurement.errors if other != label and not is_statistical(other)]
    size = measurement.quadrature([label])
    return len(size) > 1 and any(
        len(each) > 1
        and size.any()
        and np.allclose(measurement.quadrature(each), size, _SAME_TOTAL, 0)
        for each in (parts, [part for part in parts if "lumi" not in part.lower()])
    )


def _is_independent(measurement: Measurement, label: str) -> bool:
    """Whether a label says that its error moves each bin by itself."""
    if re.match(r"\W*((sys|stat)[a-z]*[\W_]*)?uncor", label, re.IGNORECASE):
        return True
    # Numbered errors whose sign changes from bin to bin are the modes of a covariance.
    return is_statistical(label) and not (
        _alternates(measurement, label) and re.search(r"\d", label)
    )


def _alternates(measurement: Measurement, label: str) -> bool:
    """Whether an error's sign changes from bin to bin, which has a meaning only if correlated."""
    shifts = measurement.errors[label]
    return any(
        all(s.min() < 0 < s.max() for s in (row, row * np.sign(measurement.values)))
        for row in shifts
    )


def _is_doubtful(label: str) -> bool:
    """Whether a label, like "Background stat.", sounds too statistical for `correlated="*"`."""
    sounds_so = _SOUNDS_STATISTICAL.search(label) and "cor" not in words_of(label)
    return bool(sounds_so or _UNCORRELATED.search(label) or _PARTLY.search(label))


def _correlated(measurement: Measurement, labels: Sequence[str], options: LoadOptions) -> list[str]:
    """The labels that move all bins together, by the options or else by the file's own word."""
    errors = measurement.errors
    independent = {label for label in labels if _is_independent(measurement, label)}
    yes, no = (
        set(chosen([pattern for pattern in patterns if pattern != "*"], labels, independent))
        for patterns in (options.correlated, options.uncorrelated)
    )
    # An exact name wins over a pattern.
    yes -= set(options.uncorrelated).difference(options.correlated)
    no -= set(options.correlated).difference(options.uncorrelated)
    rest = [label for label in labels if label not in yes | no | independent]
    yes.update(filterfalse(_is_doubtful, rest) if "*" in options.correlated else ())
    no.update(rest if "*" in options.uncorrelated else ())
    if yes & no:
        raise InputError(
            f"both `correlated` and `uncorrelated` match {listing(sorted(yes & no))}. Narrow one."
        )
    for label in set(rest) - no:
        is_moot = len(measurement.values) == 1 or not errors[label].any()
        says_so = words_of(label) in ({"cor"}, {"sys", "cor"}) or label in measurement.correlated
        if is_moot or (says_so and not _is_doubtful(label)):
            yes.add(label)
    if unknown := [label for label in rest if label not in yes | no]:
        raise _ask_correlated(measurement, unknown, options)
    return [label for label in labels if label in yes]


def _ask_correlated(measurement: Measurement, labels: list[str], options: LoadOptions) -> Question:
    """Propose what a label or its signs say, and leave the other labels to the user."""
    apart = [label for label in labels if _UNCORRELATED.search(label)]
    together = [
        label
        for label in labels
        if not _is_doubtful(label)
        and ("cor" in words_of(label) or "lumi" in label.lower() or _alternates(measurement, label))
    ]
    unsaid = [label for label in labels if label not in (*apart, *together)]
    yes, no = (*options.correlated, *together), (*options.uncorrelated, *apart)
    question = Question(
        f"say whether the errors {listing(labels)} are correlated between bins. Name each in "
        "`correlated` or `uncorrelated`; '*' stands for all the rest, unless they sound "
        "statistical. If a matrix holds them, load that, with this table as `values`.",
        correlated=yes,
        uncorrelated=(*no, *unsaid),
    )
    if not unsaid:
        return question
    return question.left_open(unsaid, correlated=(*yes, BLANK), uncorrelated=(*no, BLANK))


def with_errors(
    measurement: Measurement,
    options: LoadOptions,
    matrix: Array | float = 0.0,
    used: Sequence[str] = (),
) -> JointCovariance:
    """Add to `matrix`, which holds the errors in `used`, all the other errors of a measurement."""
    count, errors = len(measurement.values), measurement.errors
    if not errors:
        raise InputError(NO_ERRORS)
    labels = [label for label in errors if label not in used]
    correlated = _correlated(measurement, labels, options)
    require_memory(4 * count**2, f"The covariance of {count} values", "Split the table.")
    variances = sum(
        ((errors[label] ** 2).sum(axis=0) for label in labels if label not in correlated),
        np.zeros(count),
    )
    shifts: dict[str, Array] = {}
    groups: dict[str, str] = {}
    for label in correlated:
        shifts[label], same_sign = errors[label]
        if same_sign.any():
            shifts[second := f"{label} (same sign)"] = same_sign
            groups |= {label: label, second: label}
    joint = JointCovariance.from_shifts(measured(np.diag(variances) + matrix, measurement), shifts)
    priors = joint.priors and replace(joint.priors, groups=groups)
    return joint._with_origin(priors=priors, is_statistical=all(map(is_statistical, used)))


def measured(matrix: Array, measurement: Measurement) -> Covariance:
    """A matrix with the values, names and qualifiers of a measurement."""
    covariance = Covariance(matrix, measurement.values, measurement.names)
    pairs = zip(covariance.names, measurement.qualifiers, strict=False)
    return covariance._with_origin(qualifiers={name: given for name, given in pairs if given})
