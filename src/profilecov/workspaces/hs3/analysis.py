"""One analysis of an HS3 file, as the description of a model."""

from typing import Any

from profilecov.errors import InputError, naming
from profilecov.histfactory.description import Asimov, Description
from profilecov.histfactory.formulas.functions import Formulas
from profilecov.workspaces.hs3.channels import ChannelReader
from profilecov.workspaces.hs3.constraints import ConstraintReader
from profilecov.workspaces.hs3.document import Document
from profilecov.workspaces.hs3.quantities import Quantities
from profilecov.workspaces.pyhf_json.document import refuse_repeats


def describe_hs3(content: Any, measurement: str | None) -> Description:
    """The analysis called `measurement`. "ANALYSIS@POINT" applies that parameter point last."""
    document, point = Document(content), None
    if measurement and "@" in measurement and measurement not in document.sections["analysis"]:
        measurement, point = measurement.rsplit("@", 1)
    analysis = document.analysis(measurement or None)
    likelihood = document.get("likelihood", analysis["likelihood"])
    if len(likelihood["distributions"]) != len(likelihood["data"]):
        raise InputError(
            f"Likelihood '{likelihood['name']}' must list one data set for each distribution."
        )
    distributions = [
        document.get("distribution", name, ["histfactory_dist"])
        for name in likelihood["distributions"]
    ]

    quantities = Quantities(document, analysis, point)
    quantities.observables = {axis["name"] for entry in distributions for axis in entry["axes"]}
    constraints = ConstraintReader(quantities)
    channels = []
    for distribution, data_name in zip(distributions, likelihood["data"], strict=True):
        data = document.get("data set", data_name, ["binned"])
        with naming(f"Distribution '{distribution['name']}'"):
            channels.append(ChannelReader(distribution, quantities, constraints).read(data))
    refuse_repeats([channel.name for channel in channels], "Channel")
    pois = tuple(dict.fromkeys(analysis.get("parameters_of_interest", ())))
    for name in filter(quantities.is_function, pois):
        quantities.use(name)
    constraints.named.update(dict.fromkeys(likelihood.get("aux_distributions", ())))
    constraints.finish()
    if not quantities.parameters:
        raise InputError("No sample has a modifier, so no parameter is free. Add a normfactor.")
    quantities.warn_if_conditional(analysis["name"])

    terms, formulas = constraints.by_quantity, quantities.formulas
    return Description(
        channels,
        [
            p._replace(constraint=terms.get(name))
            for name, p in sorted(quantities.parameters.items())
        ],
        pois,
        functions=[Formulas(formulas)] if formulas else [],
        function_constraints={name: term for name, term in terms.items() if name in formulas},
        multivariate=constraints.multivariate,
        asimov=Asimov() if document.is_asimov(analysis) else None,
    )
