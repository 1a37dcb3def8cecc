from heat_rollups_tests.fleets import records


def assert_log_explains_days(project, earlier_days=()):
    """Each figure's entries chain from what it was (if known) to what it is: none is missing or there twice."""

    def figures(days):
        return {(row["time"], row["substation_id"], name): cell for row in days for name, cell in row.items()}

    now, known = figures(records(project, "daily")), figures(earlier_days)
    for entry in records(project, "restatements"):
        figure = (entry["time"], entry["substation_id"], entry["column"])
        assert entry["old"] != entry["new"]
        assert known.get(figure, entry["old"]) == entry["old"], figure
        known[figure] = entry["new"]
    logged = {figure: value for figure, value in known.items() if figure[2] != "final"}
    assert logged == {figure: now.get(figure) for figure in logged}
