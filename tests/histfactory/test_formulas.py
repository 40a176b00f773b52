"""The formula parser, and the derivatives of what it reads."""

import contextlib
import math
import pickle

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from models import differences

from profilecov import InputError
from profilecov.histfactory.formulas.functions import Formulas
from profilecov.histfactory.formulas.parser import MAX_NESTING, parse


def formulas(cpp=False, **texts):
    return Formulas({name: parse(text, cpp=cpp) for name, text in texts.items()})


def value(text, cpp=False, **at):
    compiled = formulas(cpp, f=text)
    return compiled.values(np.array([at[name] for name in compiled.inputs]).reshape(-1, 1)).item()


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("1 + 2*a - b/4", 6.5),
        ("a - b - 1", 0),
        ("a / b / 2 * 4", 3),
        ("-a**2", -9),
        ("-a^2 + (-a)**3", -36),
        ("b**a**b", 512),
        ("b**-1 * 3", 1.5),
        ("a - -+b", 5),
        ("1/2", 0.5),
        (" .5e1 + 1.E-1\n", 5.1),
        ("sqrt(a*12) + abs(b - a) + pow(b, a) + log(exp(b))", 17),
        ("a**0 + 0*b + (a - a)", 1),
    ],
)
def test_arithmetic(text, expected):
    assert value(text, a=3, b=2) == pytest.approx(expected)


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("1/2", 0),
        ("1./2", 0.5),
        ("-7/2", -3),
        ("1 - 7/2", -2),
        ("3*3/2*a", 12),
        ("a*1/2", 1.5),
        ("1/2*a", 0),
        ("1/2^2", 0.25),
        ("(1 + 2)/abs(-2)", 1),
        ("(a > b)/2 + (a != b) + (a <= b)", 1),
        ("a < b ? log(b - a) : b == 2 ? 7 : 8", 7),
    ],
)
def test_roots_arithmetic(text, expected):
    assert value(text, cpp=True, a=3, b=2) == pytest.approx(expected)


def test_names_with_bins_and_odd_characters():
    assert parse("mu[0] * `t-tbar norm` + μ_2").names == ("mu[0]", "t-tbar norm", "μ_2")


@pytest.mark.parametrize(
    ("text", "marked", "words"),
    [
        ("1 + sin(c)", "sin", "'sin' is not a known function"),
        ("1 + sqr(c)", "sqr", "Did you mean 'sqrt'"),
        ("__import__('os')", "__import__", "not a known function"),
        ("c.real", ".real", "an operator"),
        ("2c", "c", "an operator"),
        ("1 + * c", "* c", "a number, a name"),
        ("(1 + c", "", "ends where '\\)'"),
        ("", "", "ends"),
        ("pow(c)", ")", "','"),
        ("c > 0", "> 0", "an operator"),
        ("1 + 1e999", "1e999", "too large"),
    ],
)
def test_an_error_points_at_the_place(text, marked, words):
    with pytest.raises(InputError, match=words) as caught:
        parse(text)
    position = text.rindex(marked)
    assert f"at character {position + 1} (" in str(caught.value)
    assert f"--> {text[position:]}".strip() in str(caught.value)


@pytest.mark.parametrize(("opening", "closing"), [("(", ")"), ("abs(", ")"), ("1**", "")])
def test_nesting_has_a_limit(opening, closing):
    def nested(depth):
        return opening * depth + "a" + closing * depth

    assert value(nested(MAX_NESTING), a=1) == 1
    for depth in (MAX_NESTING + 1, 100_000):
        with pytest.raises(InputError, match=f"nested more than {MAX_NESTING} deep"):
            parse(nested(depth))


def test_length_has_none():
    assert value("+".join(["a*b"] * 3000), a=2, b=3) == 18000
    assert value("*".join(["a"] * 3001), a=-1) == -1


def test_cycles_chains_and_constants():
    with pytest.raises(InputError, match="'a' uses 'b' uses 'c' uses 'a'"):
        formulas(a="b + 1", b="2*c", c="a*x")
    with pytest.raises(InputError, match="nested more than"):
        formulas(**{f"f{i}": f"exp(f{i + 1})" for i in range(MAX_NESTING + 1)})
    with pytest.raises(InputError, match=r"formula for 'f'.*not a finite number"):
        formulas(f="a + 1/0")


def test_derivatives_against_closed_forms():
    compiled = pickle.loads(pickle.dumps(formulas(f="a**b + g", g="log(a)*b**3")))
    a, b = x = np.array([1.7, -0.6])
    weights, log = np.array([2.0, 0.0]), math.log(a)
    mixed = a ** (b - 1) * (1 + b * log) + 3 * b**2 / a
    slopes = [b * a ** (b - 1) + b**3 / a, a**b * log + 3 * b**2 * log]
    curvature = [
        [b * (b - 1) * a ** (b - 2) - b**3 / a**2, mixed],
        [mixed, a**b * log**2 + 6 * b * log],
    ]
    assert compiled.slopes(x[:, None], weights[:, None])[:, 0] / 2 == pytest.approx(slopes, 1e-13)
    assert compiled.curvature(x, weights) / 2 == pytest.approx(np.array(curvature), 1e-13)


def test_what_is_undefined_stays_where_it_is():
    compiled = formulas(True, f="a > 0 ? sqrt(a)*b : a*b*b", g="log(c)")
    x, weights = np.array([-2.0, 3.0, 0.0]), np.array([1.0, 0.0])
    np.testing.assert_equal(compiled.values(x[:, None])[:, 0], [-18, np.nan])
    np.testing.assert_equal(compiled.slopes(x[:, None], weights[:, None])[:, 0], [9, -12, 0])
    np.testing.assert_equal(compiled.curvature(x, weights), [[0, 6, 0], [6, -4, 0], [0, 0, 0]])


# Each form keeps positive arguments positive and moderate. NumPy gives the independent value.
FORMS = {
    "({} + {})": lambda u, v: u + v,
    "({} * {})": lambda u, v: u * v,
    "({} / {})": lambda u, v: u / v,
    "pow({}, 1/(1 + {}))": lambda u, v: u ** (1 / (1 + v)),
    "(exp(-{}) + sqrt({}))": lambda u, v: np.exp(-u) + np.sqrt(v),
    "log(2 + ({} - {})**2)": lambda u, v: np.log(2 + (u - v) ** 2),
    "abs(-{} - 0.5*{})": lambda u, v: u + 0.5 * v,
}
LEAVES = [("a", lambda x: x[0]), ("b", lambda x: x[1]), ("1.5", lambda x: 1.5 + 0 * x[0])]


def _joined(form, u, v):
    return form.format(u[0], v[0]), lambda x: FORMS[form](u[1](x), v[1](x))


trees = st.recursive(
    st.sampled_from(LEAVES),
    lambda parts: st.builds(_joined, st.sampled_from(list(FORMS)), parts, parts),
    max_leaves=8,
)


@given(trees, trees)
def test_random_formulas_against_numpy_and_differences(first, second):
    compiled = formulas(order="a*b", f=first[0], g=f"f * {second[0]}")
    rng = np.random.default_rng(1)
    x, weights = rng.uniform(0.7, 1.4, (2, 3)), rng.normal(size=(3, 3))

    def plain(x):
        return np.array([x[0] * x[1], first[1](x), first[1](x) * second[1](x)])

    def slopes(point):
        return compiled.slopes(point[:, None], weights[:, 2:])[:, 0]

    close = {"rel": 1e-6, "abs": 1e-7}
    assert compiled.values(x) == pytest.approx(plain(x), rel=1e-12)
    expected = differences(lambda point: weights[:, 2] @ plain(point), x[:, 2])
    assert compiled.slopes(x, weights)[:, 2] == pytest.approx(expected, **close)
    expected = differences(slopes, x[:, 2])
    assert compiled.curvature(x[:, 2], weights[:, 2]) == pytest.approx(expected, **close)


PIECES = r"(a|b|f|0|1|09|2\.|1e308|[-+*/^(),?:<`\[]|\*\*|==|(exp|log|pow|abs)\(|x\[0\]|::|.)"


@given(st.lists(st.from_regex(PIECES, fullmatch=True), max_size=12), trees, st.booleans())
def test_fuzzed_text_raises_only_our_errors(pieces, tree, cpp):
    spliced = tree[0].replace("1.5", "".join(pieces[:3]), 1)
    for text in ("".join(pieces), spliced):
        with contextlib.suppress(InputError):
            compiled = formulas(cpp, f=text)
            x = np.linspace(0, 1, len(compiled.inputs))
            assert compiled.values(x[:, None]).shape == (1, 1)
            assert compiled.curvature(x, np.ones(1)).shape == (len(x), len(x))
