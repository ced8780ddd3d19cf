"""Emulated clusters: nodes in namespaces, behind links of a given speed."""
