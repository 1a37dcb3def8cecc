"""What Celery does not do by itself: it may deliver a step twice, and long after its run has gone."""

from contextlib import closing

from heat_rollups_tests.defs.cluster.clusters import make_cluster
from heat_rollups_tests.defs.cluster.servers import require_module

require_module("dagster_celery")

from heat_rollups.defs.cluster.broker import Broker  # noqa: E402


def test_a_step_is_taken_once_and_only_while_its_run_wants_it(tmp_path, broker):
    with closing(Broker(make_cluster(tmp_path))) as queue:
        wanted, abandoned = queue.send(), queue.send()
        queue.withdraw(abandoned)
        assert [queue.claim(ticket) for ticket in (wanted, wanted, abandoned)] == [True, False, False]
