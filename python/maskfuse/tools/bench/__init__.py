"""The measurements behind `maskfuse bench`.

A `Workload` describes a problem and a `Problem` holds its arrays. Each peer offers the forms in
which it can run one. `contest` checks the results and times everyone, which gives a `Row`. A
`Suite` is a list of rows still to be measured, and `report` prints them as they come.
"""
