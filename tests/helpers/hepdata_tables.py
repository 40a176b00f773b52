"""Small HEPData tables whose covariance is known."""

import json

import numpy as np

BINS = [{"low": 0, "high": 10}, {"low": 10, "high": 20}, {"low": 20, "high": float("inf")}]
NUMBERS = [{"value": number} for number in (1, 2, 3)]
STAT, SYS = np.array([1.0, 2.0, 4.0]), np.array([2.0, 3.0, -5.0])
CORRELATION = np.array([[1, 0.5, -0.25], [0.5, 1, 0.125], [-0.25, 0.125, 1]])
TOTAL = CORRELATION * np.outer(np.hypot(STAT, SYS), np.hypot(STAT, SYS))


def table(name, axes, header, items):
    return {
        "name": name,
        "independent_variables": [{"header": {"name": "pT"}, "values": axis} for axis in axes],
        "dependent_variables": [{"header": {"name": header}, "values": items}],
    }


def values_table(rows=(0, 1, 2), name="Values", errors=None):
    def item(row):
        own = [
            {"label": "stat", "symerror": STAT[row].item()},
            {"label": "sys", "symerror": SYS[row].item()},
        ]
        return {"value": 10 * (row + 1), "errors": own if errors is None else errors[row]}

    return table(name, [[BINS[row] for row in rows]], "xsec", [item(row) for row in rows])


def matrix_table(
    matrix, bins=BINS, header="", pairs=((2, 1), (0, 0), (2, 2), (0, 1), (1, 1), (2, 0))
):
    axes = [[bins[pair[side]] for pair in pairs] for side in (0, 1)]
    return table("Matrix", axes, header, [{"value": float(matrix[pair])} for pair in pairs])


CSV_DOWNLOAD = """#: name: Table 1
#: description: Two "energies, in pb
#: SQRT(S),,,7
pT,pT LOW,pT HIGH,xsec,stat +,stat -,lumi +,lumi -
5,0,10,1,0.1,-0.1,2%,-2%
15,10,20,2,0.2,-0.2,2%,-2%
25,20,30,3,0.2,-0.2,2%,-2%

#: SQRT(S),,,13
pT,pT LOW,pT HIGH,xsec,stat +,stat -,lumi +,lumi -
5,0,10,10,1,-1,10%,-10%
15,10,20,20,3,-1,10%,-10%
25,20,30,-,,,,
"""


def json_download():
    def row(low, value, plus):
        errors = [
            {"label": "stat", "asymerror": {"plus": plus, "minus": -1}},
            {"label": "lumi", "symerror": "10%"},
        ]
        none = {"value": "1", "errors": [{"hide": True, "symerror": 0}]}
        return {
            "x": [{"low": low, "high": low + 10}],
            "y": [none, {"value": value, "errors": errors}],
        }

    return json.dumps(
        {
            "headers": [{"name": "pT", "colspan": 1}, {"name": "xsec", "colspan": 2}],
            "qualifiers": {
                "SQRT(S)": [{"value": "7", "colspan": 1}, {"value": "13", "colspan": 1}]
            },
            "values": [row(0, "10", 1), row(10, "20", 3)],
        }
    )
