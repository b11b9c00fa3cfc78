"""Regions: points that lie together and behave alike. Start at `partition.partition`.

SciPy's packages are reached through `scipy`, which imports them on first use: a site of one point needs none.
"""
