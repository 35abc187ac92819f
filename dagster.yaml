# `dagster dev` reads this file before it loads odp. `odp run` keeps its runs in the same place.
telemetry:
  enabled: false
nux:
  enabled: false
storage:
  sqlite:
    base_dir: .odp/dagster
local_artifact_storage:
  module: dagster._core.storage.root
  class: LocalArtifactStorage
  config:
    base_dir: .odp/dagster
compute_logs:
  module: dagster._core.storage.local_compute_log_manager
  class: LocalComputeLogManager
  config:
    base_dir: .odp/dagster/storage
