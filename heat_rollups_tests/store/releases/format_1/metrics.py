from heat_rollups import metric


@metric(of="substation.daily")
def doubled(rows):
    return rows[["time", "substation_id"]].assign(twice=2 * rows["energy_sum"])


@metric(of="substation.daily")
def broken(rows):
    raise ValueError("on purpose")
