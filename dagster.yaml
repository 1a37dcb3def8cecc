# The Dagster instance behind `heat-rollups serve` and `backfill`. It keeps run history only; figures are in data/.
telemetry:
  enabled: false
nux:
  enabled: false
python_logs:
  python_log_level: INFO

storage:
  sqlite:
    base_dir: .dagster
local_artifact_storage:
  module: dagster.core.storage.root
  class: LocalArtifactStorage
  config:
    base_dir: .dagster
compute_logs:
  module: dagster.core.storage.noop_compute_log_manager
  class: NoOpComputeLogManager

# A late reading passes through three runs on its way to a day, so the queue is polled often.
run_coordinator:
  module: dagster.core.run_coordinator
  class: QueuedRunCoordinator
  config:
    max_concurrent_runs: 4
    dequeue_interval_seconds: 1
sensors:
  use_threads: true
  num_workers: 4

retention:
  schedule:
    purge_after_days: 14
  sensor:
    purge_after_days:
      skipped: 1
      failure: 14
      success: 14
